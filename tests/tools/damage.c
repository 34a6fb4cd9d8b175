/* Preloaded, flips a bit in the last byte of each blocking send of 64 bytes. */
#include <dlfcn.h>
#include <psm2.h>
#include <psm2_mq.h>
#include <string.h>

psm2_error_t psm2_mq_send(psm2_mq_t mq, psm2_epaddr_t dest, uint32_t flags, uint64_t stag,
                          const void *buf, uint32_t len)
{
    __typeof__(&psm2_mq_send) next = (__typeof__(&psm2_mq_send))dlsym(RTLD_NEXT, "psm2_mq_send");
    unsigned char damaged[64];

    if (len != sizeof(damaged))
        return next(mq, dest, flags, stag, buf, len);
    memcpy(damaged, buf, len);
    damaged[len - 1] ^= 1;
    return next(mq, dest, flags, stag, damaged, len);
}
