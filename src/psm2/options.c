/* Options, and the matched queue's handle and statistics. */
#include "network/network.h"
#include "psm2/error.h"

enum { SERVICE_LEVELS = 32 };

enum object_kind { OBJECT_NONE, OBJECT_EP, OBJECT_MQ, OBJECT_PEER };

struct option {
    psm2_component_t component;
    int key;
    enum object_kind object;
    uint32_t constant; /* if not 0, the value of an option that is read-only */
};

static const struct option options[] = {
    { PSM2_COMPONENT_CORE, PSM2_CORE_OPT_DEBUG, OBJECT_NONE, 0 },
    { PSM2_COMPONENT_CORE, PSM2_CORE_OPT_EP_CTXT, OBJECT_PEER, 0 },
    { PSM2_COMPONENT_IB, PSM2_IB_OPT_DF_SL, OBJECT_EP, 0 },
    { PSM2_COMPONENT_IB, PSM2_IB_OPT_EP_SL, OBJECT_PEER, 0 },
    { PSM2_COMPONENT_MQ, PSM2_MQ_OPT_RNDV_IB_SZ, OBJECT_MQ, 0 },
    { PSM2_COMPONENT_MQ, PSM2_MQ_OPT_RNDV_SHM_SZ, OBJECT_MQ, 0 },
    { PSM2_COMPONENT_MQ, PSM2_MQ_OPT_SYSBUF_MYBYTES, OBJECT_MQ, 0 },
    { PSM2_COMPONENT_AM, PSM2_AM_OPT_FRAG_SZ, OBJECT_NONE, AM_MAX_PAYLOAD },
    { PSM2_COMPONENT_AM, PSM2_AM_OPT_NARGS, OBJECT_NONE, AM_MAX_ARGS },
    { PSM2_COMPONENT_AM, PSM2_AM_OPT_HANDLERS, OBJECT_NONE, AM_MAX_HANDLERS },
};

static _Atomic uint32_t debug_mask = 1; /* kept for the user; nothing here depends on it */

/* NULL if there is no such option, or if it needs an object and has none. */
static const struct option *find_option(psm2_component_t component, int key, const void *object)
{
    for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
        if (options[i].component == component && options[i].key == key)
            return object || options[i].object == OBJECT_NONE ? &options[i] : NULL;
    }
    return NULL;
}

/* The endpoint that @object belongs to, as far as that can be told; @option may be NULL. */
static struct psm2_ep *owner_of(psm2_component_t component, const struct option *option,
                                const void *object)
{
    if (!object)
        return NULL;
    switch (option ? option->object : component == PSM2_COMPONENT_MQ ? OBJECT_MQ : OBJECT_NONE) {
    case OBJECT_EP:
        return (struct psm2_ep *)object;
    case OBJECT_MQ:
        return owner_of_mq((psm2_mq_t)object);
    case OBJECT_PEER:
        return to_ep(ep_of_peer(object));
    default:
        return NULL;
    }
}

static uint32_t read_locked(struct psm2_ep *ep, int key, const struct peer *peer)
{
    switch (key) {
    case PSM2_IB_OPT_DF_SL:
        return ep->core.mq.host.service_level;
    case PSM2_IB_OPT_EP_SL:
        return peer->service_level;
    case PSM2_MQ_OPT_RNDV_IB_SZ:
        return ep->core.mq.eager_limit[PTL_IPS];
    case PSM2_MQ_OPT_RNDV_SHM_SZ:
        return ep->core.mq.eager_limit[PTL_SHM];
    default:
        return ep->core.config.unexpected_mib;
    }
}

static void write_locked(struct psm2_ep *ep, int key, struct peer *peer, uint32_t value)
{
    switch (key) {
    case PSM2_IB_OPT_DF_SL:
        ep->core.mq.host.service_level = value;
        break;
    case PSM2_IB_OPT_EP_SL:
        peer->service_level = value;
        if (peer->state == PEER_UP && transport_of(peer)->ops->apply_service_level)
            transport_of(peer)->ops->apply_service_level(peer);
        break;
    case PSM2_MQ_OPT_RNDV_IB_SZ:
        ep->core.mq.eager_limit[PTL_IPS] = value;
        break;
    case PSM2_MQ_OPT_RNDV_SHM_SZ:
        ep->core.mq.eager_limit[PTL_SHM] = value;
        break;
    default:
        break;
    }
}

psm2_error_t psm2_getopt(psm2_component_t component, const void *component_obj, int optname,
                         void *optval, uint64_t *optlen)
{
    const struct option *option = find_option(component, optname, component_obj);
    struct psm2_ep *ep = owner_of(component, option, component_obj);

    if (!option || !optval || !optlen)
        return BAD_ARGUMENT(ep, "there is no such option, or its object, value or length is NULL");
    uint64_t room = *optlen;
    uint32_t value = option->constant ? option->constant : atomic_load(&debug_mask);

    *optlen = optname == PSM2_CORE_OPT_EP_CTXT ? sizeof(void *) : sizeof(value);
    if (room < *optlen)
        return error_raise(ep, PSM2_NO_MEMORY, "option %#x needs %u bytes", optname,
                           (unsigned)*optlen);
    if (optname == PSM2_CORE_OPT_EP_CTXT) {
        void *context = psm2_epaddr_getctxt((psm2_epaddr_t)component_obj);

        memcpy(optval, &context, sizeof(context));
        return PSM2_OK;
    }
    if (ep) {
        lock_visit(&ep->core.lock);
        value = read_locked(ep, optname, component_obj);
        lock_release(&ep->core.lock);
    }
    memcpy(optval, &value, sizeof(value));
    return PSM2_OK;
}

psm2_error_t psm2_setopt(psm2_component_t component, const void *component_obj, int optname,
                         const void *optval, uint64_t optlen)
{
    const struct option *option = find_option(component, optname, component_obj);
    struct psm2_ep *ep = owner_of(component, option, component_obj);
    uint32_t value;

    if (!option)
        return BAD_ARGUMENT(ep, "there is no such option, or its object is NULL");
    if (option->constant)
        return error_raise(NULL, PSM2_OPT_READONLY, "option %#x is read-only", optname);
    if (optname == PSM2_CORE_OPT_EP_CTXT) {
        psm2_epaddr_setctxt((psm2_epaddr_t)component_obj, (void *)optval);
        return PSM2_OK;
    }
    if (!optval || optlen < sizeof(value))
        return BAD_ARGUMENT(ep, "the value must have 4 bytes");
    memcpy(&value, optval, sizeof(value));
    if (component == PSM2_COMPONENT_IB && value >= SERVICE_LEVELS)
        return BAD_ARGUMENT(ep, "a service level is 0 to 31");
    if (!ep) {
        atomic_store(&debug_mask, value);
        return PSM2_OK;
    }
    lock_visit(&ep->core.lock);
    write_locked(ep, optname, (struct peer *)component_obj, value);
    lock_release(&ep->core.lock);
    return PSM2_OK;
}

psm2_error_t psm2_mq_getopt(psm2_mq_t mq, int option, void *value)
{
    uint64_t length = sizeof(uint32_t);

    return psm2_getopt(PSM2_COMPONENT_MQ, mq, option, value, &length);
}

psm2_error_t psm2_mq_setopt(psm2_mq_t mq, int option, const void *value)
{
    return psm2_setopt(PSM2_COMPONENT_MQ, mq, option, value, sizeof(uint32_t));
}

psm2_error_t psm2_mq_init(psm2_ep_t ep, uint64_t ignored, const struct psm2_optkey *opts,
                          int numopts, psm2_mq_t *mq)
{
    (void)ignored;
    if (!ep || !mq || numopts < 0 || (numopts && !opts))
        return BAD_ARGUMENT(ep,
                            "the endpoint, options or result is NULL, or the count is negative");
    for (int i = 0; i < numopts && !atomic_load(&ep->mq_was_initialised); i++) {
        psm2_error_t error = psm2_mq_setopt(to_mq(&ep->core.mq), (int)opts[i].key, opts[i].value);

        if (error)
            return error;
    }
    atomic_store(&ep->mq_was_initialised, true);
    *mq = to_mq(&ep->core.mq);
    return PSM2_OK;
}

/* Clients call this on a queue that they go on using, so the queue lives as long as its endpoint.
 */
psm2_error_t psm2_mq_finalize(psm2_mq_t mq)
{
    return mq ? PSM2_OK : BAD_ARGUMENT(NULL, "the queue is NULL");
}

static psm2_mq_stats_t gather_stats(const struct endpoint *ep)
{
    const struct mq *mq = &ep->mq;
    struct traffic sent = { 0 }, received = { 0 };
    struct packet_counts packets = { 0 };

    for (unsigned kind = 0; kind < PTL_KINDS; kind++) {
        sent.messages += mq->sent[kind].messages;
        sent.bytes += mq->sent[kind].bytes;
        received.messages += mq->received[kind].messages;
        received.bytes += mq->received[kind].bytes;
    }
    if (ep->transports[PTL_IPS])
        packets = network_count_packets(ep->transports[PTL_IPS]);
    return (psm2_mq_stats_t){
        .rx_user_bytes = received.bytes - mq->arrived_early.bytes,
        .rx_user_num = received.messages - mq->arrived_early.messages,
        .rx_sys_bytes = mq->arrived_early.bytes,
        .rx_sys_num = mq->arrived_early.messages,
        .tx_num = sent.messages,
        .tx_eager_num = sent.messages - mq->sent_by_rendezvous.messages,
        .tx_eager_bytes = sent.bytes - mq->sent_by_rendezvous.bytes,
        .tx_rndv_num = mq->sent_by_rendezvous.messages,
        .tx_rndv_bytes = mq->sent_by_rendezvous.bytes,
        .tx_shm_num = mq->sent[PTL_SHM].messages,
        .rx_shm_num = mq->received[PTL_SHM].messages,
        .rx_sysbuf_num = mq->buffered_early.messages,
        .rx_sysbuf_bytes = mq->buffered_early.bytes,
        ._reserved = { packets.losses_reported, packets.resent },
    };
}

void psm2_mq_get_stats(psm2_mq_t mq, psm2_mq_stats_t *stats)
{
    psm2_ep_t ep = owner_of_mq(mq);

    if (!mq || !stats) {
        BAD_ARGUMENT(ep, "the queue or the result is NULL");
        return;
    }
    lock_visit(&ep->core.lock);
    *stats = gather_stats(&ep->core);
    lock_release(&ep->core.lock);
}
