/* Preloaded, flips a bit in the last byte of each blocking send, by either call, of 64 bytes. */
#include <dlfcn.h>
#include <psm2.h>
#include <psm2_mq.h>
#include <string.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static const void *damage(const void *data, uint32_t size)
{
    static unsigned char copy[64];

    if (size != sizeof(copy))
        return data;
    memcpy(copy, data, size);
    copy[size - 1] ^= 1;
    return copy;
}

psm2_error_t psm2_mq_send(psm2_mq_t mq, psm2_epaddr_t dest, uint32_t flags, uint64_t stag,
                          const void *buf, uint32_t len)
{
    return NEXT(psm2_mq_send)(mq, dest, flags, stag, damage(buf, len), len);
}

psm2_error_t psm2_mq_send2(psm2_mq_t mq, psm2_epaddr_t dest, uint32_t flags, psm2_mq_tag_t *stag,
                           const void *buf, uint32_t len)
{
    return NEXT(psm2_mq_send2)(mq, dest, flags, stag, damage(buf, len), len);
}
