/* Preloaded in front of libpsm2, prints at exit how much a process handed to it. That shows a
 * client's data to have gone through PSM2 and not round it. */
#include <dlfcn.h>
#include <inttypes.h>
#include <psm2.h>
#include <psm2_am.h>
#include <psm2_mq.h>
#include <stdio.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static _Atomic uint64_t tagged_bytes, active_messages;

psm2_error_t psm2_mq_send2(psm2_mq_t mq, psm2_epaddr_t dest, uint32_t flags, psm2_mq_tag_t *stag,
                           const void *buf, uint32_t len)
{
    tagged_bytes += len;
    return NEXT(psm2_mq_send2)(mq, dest, flags, stag, buf, len);
}

psm2_error_t psm2_mq_isend2(psm2_mq_t mq, psm2_epaddr_t dest, uint32_t flags, psm2_mq_tag_t *stag,
                            const void *buf, uint32_t len, void *context, psm2_mq_req_t *req)
{
    tagged_bytes += len;
    return NEXT(psm2_mq_isend2)(mq, dest, flags, stag, buf, len, context, req);
}

psm2_error_t psm2_am_request_short(psm2_epaddr_t epaddr, psm2_handler_t handler, psm2_amarg_t *args,
                                   int nargs, void *src, size_t len, int flags,
                                   psm2_am_completion_fn_t completion_fn, void *completion_ctxt)
{
    active_messages++;
    return NEXT(psm2_am_request_short)(epaddr, handler, args, nargs, src, len, flags, completion_fn,
                                       completion_ctxt);
}

__attribute__((destructor)) static void print_tally(void)
{
    if (tagged_bytes || active_messages)
        printf("tally: %" PRIu64 " tagged bytes, %" PRIu64 " active messages\n", tagged_bytes,
               active_messages);
}
