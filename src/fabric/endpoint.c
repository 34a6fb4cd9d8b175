/* Endpoints: opening and closing one, binding it, and its options. */
#include "base/system.h"
#include "core/close.h"
#include "core/connect.h"
#include "core/open.h"
#include "fabric/census.h"
#include "fabric/info.h"
#include "fabric/multi_receive.h"
#include "fabric/parameters.h"
#include "fabric/post.h"
#include "fabric/unsupported.h"
#include "fabric/waitable.h"

#include <arpa/inet.h>
#include <stdlib.h>

enum { LEAST_MULTI_RECEIVE = 64 };

/* Nothing tells a provider which job it is in.  PSM2_JOB_KEY replaces this. */
static const uuid_t job_key = "anypsm libfabric";

static const uint64_t counted_flags[COUNTED] = { FI_SEND,  FI_RECV,        FI_READ,
                                                 FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE };

static _Atomic unsigned opens_tried, opens_done, closes_done;

struct endpoint_counts anypsm_fi_count_endpoints(void)
{
    return (struct endpoint_counts){ opens_tried, opens_done, closes_done };
}

static struct fabric_ep *endpoint_of(struct fid *fid)
{
    return container_of(fid, struct fabric_ep, fid.fid);
}

static int bind_av(struct fabric_ep *ep, struct av *av)
{
    if (ep->av || av->domain != ep->domain)
        return ep->av ? -FI_EINVAL : -FI_EDOMAIN;
    lock_visit(&ep->core.lock);
    ep->av = av;
    lock_release(&ep->core.lock);
    av->users++;
    return 0;
}

static void bind_side(struct side *side, struct cq *cq, uint64_t flags)
{
    side->cq = cq;
    side->forced = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
}

static int bind_cq(struct fabric_ep *ep, struct cq *cq, uint64_t flags)
{
    if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION) ||
        !(flags & (FI_TRANSMIT | FI_RECV)))
        return -FI_EBADFLAGS;
    if ((flags & FI_TRANSMIT && ep->transmit.cq) || (flags & FI_RECV && ep->receive.cq))
        return -FI_EINVAL;
    if (cq->domain != ep->domain)
        return -FI_EDOMAIN;
    if (!waitable_add_source(&cq->waitable, ep))
        return -FI_ENOMEM;
    lock_visit(&ep->core.lock);
    if (flags & FI_TRANSMIT)
        bind_side(&ep->transmit, cq, flags);
    if (flags & FI_RECV)
        bind_side(&ep->receive, cq, flags);
    lock_release(&ep->core.lock);
    return 0;
}

static int bind_counter(struct fabric_ep *ep, struct counter *counter, uint64_t flags)
{
    uint64_t known = 0, bound = 0;

    for (unsigned i = 0; i < COUNTED; i++) {
        known |= counted_flags[i];
        bound |= ep->counters[i] ? counted_flags[i] : 0;
    }
    if (flags & ~known || !flags)
        return -FI_EBADFLAGS;
    if (flags & bound || counter->domain != ep->domain)
        return flags & bound ? -FI_EINVAL : -FI_EDOMAIN;
    if (!waitable_add_source(&counter->waitable, ep))
        return -FI_ENOMEM;
    lock_visit(&ep->core.lock);
    for (unsigned i = 0; i < COUNTED; i++) {
        if (flags & counted_flags[i])
            ep->counters[i] = counter;
    }
    lock_release(&ep->core.lock);
    return 0;
}

/* An event queue gets nothing from an endpoint that has no connections. */
static int endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct fabric_ep *ep = endpoint_of(fid);

    if (ep->is_enabled)
        return -FI_EOPBADSTATE;
    switch (other ? other->fclass : FI_CLASS_UNSPEC) {
    case FI_CLASS_AV:
        return bind_av(ep, container_of(other, struct av, fid.fid));
    case FI_CLASS_CQ:
        return bind_cq(ep, container_of(other, struct cq, fid.fid), flags);
    case FI_CLASS_CNTR:
        return bind_counter(ep, container_of(other, struct counter, fid.fid), flags);
    case FI_CLASS_EQ:
        return 0;
    default:
        return -FI_EINVAL;
    }
}

/* Without a queue, errors could not be told.  An endpoint that has one only for transmitting may
 * well mean to post no receive, so it just cannot. */
static int enable_endpoint(struct fabric_ep *ep)
{
    bool transmits = ep->caps & (FI_SEND | FI_READ | FI_WRITE), receives = ep->caps & FI_RECV;

    if (!ep->av)
        return -FI_ENOAV;
    if ((transmits && !ep->transmit.cq) || (receives && !ep->receive.cq && !ep->transmit.cq))
        return -FI_ENOCQ;
    lock_visit(&ep->core.lock);
    ep->is_enabled = true;
    if (!ep->receive.cq)
        ep->caps &= ~FI_RECV;
    lock_release(&ep->core.lock);
    return 0;
}

static int access_op_flags(struct fabric_ep *ep, int command, uint64_t *flags)
{
    uint64_t direction = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
    struct side *side = direction == FI_RECV ? &ep->receive : &ep->transmit;

    if (direction != FI_TRANSMIT && direction != FI_RECV)
        return -FI_EINVAL;
    if (command == FI_GETOPSFLAG)
        *flags = side->op_flags;
    else if (*flags & ~(direction | (direction == FI_RECV ? RECEIVE_OP_FLAGS : TRANSMIT_OP_FLAGS)))
        return -FI_EBADFLAGS;
    else
        side->op_flags = *flags & ~direction;
    return 0;
}

static int endpoint_control(struct fid *fid, int command, void *argument)
{
    if (command == FI_ENABLE)
        return enable_endpoint(endpoint_of(fid));
    if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
        return access_op_flags(endpoint_of(fid), command, argument);
    return -FI_ENOSYS;
}

static int endpoint_get_option(fid_t fid, int level, int name, void *value, size_t *size)
{
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    if (!value || !size)
        return -FI_EINVAL;
    bool fits = *size >= sizeof(size_t);

    if (fits)
        *(size_t *)value = endpoint_of(fid)->least_multi_receive;
    *size = sizeof(size_t);
    return fits ? 0 : -FI_ETOOSMALL;
}

static int endpoint_set_option(fid_t fid, int level, int name, const void *value, size_t size)
{
    struct fabric_ep *ep = endpoint_of(fid);

    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    if (!value || size != sizeof(size_t))
        return -FI_EINVAL;
    lock_visit(&ep->core.lock);
    ep->least_multi_receive = *(const size_t *)value;
    lock_release(&ep->core.lock);
    return 0;
}

static ssize_t endpoint_cancel(fid_t fid, void *context)
{
    return post_cancel(endpoint_of(fid), context);
}

static int endpoint_get_name(fid_t fid, void *bytes, size_t *size)
{
    struct name name = { endpoint_of(fid)->core.mq.host.epid, .magic = NAME_MAGIC };

    ep_describe_contact(&endpoint_of(fid)->core, &name.contact);
    if (!size)
        return -FI_EINVAL;
    size_t room = bytes ? *size : 0;

    copy_bytes(bytes, &name, MIN(room, sizeof(name)));
    *size = sizeof(name);
    return room < sizeof(name) ? -FI_ETOOSMALL : 0;
}

/* What has ended is reported first.  What ends while the endpoint closes is not. */
static void unbind_endpoint(struct fabric_ep *ep)
{
    struct waitable *bound[2 + COUNTED] = { 0 };

    lock_visit(&ep->core.lock);
    harvest_all(ep);
    for (unsigned i = 0; i < COUNTED; i++)
        bound[i] = ep->counters[i] ? &ep->counters[i]->waitable : NULL;
    bound[COUNTED] = ep->transmit.cq ? &ep->transmit.cq->waitable : NULL;
    bound[COUNTED + 1] = ep->receive.cq ? &ep->receive.cq->waitable : NULL;
    memset(ep->counters, 0, sizeof(ep->counters));
    ep->transmit.cq = ep->receive.cq = NULL;
    ep_unlock(&ep->core);
    for (unsigned i = 0; i < ARRAY_SIZE(bound); i++) {
        if (bound[i])
            waitable_remove_source(bound[i], ep);
    }
}

/* Sends that the user has seen complete are delivered first, or else a line on stderr says so. */
static int endpoint_close(struct fid *fid)
{
    struct fabric_ep *ep = endpoint_of(fid);
    struct domain *domain = ep->domain;
    struct av *av = ep->av;
    struct closing closing = closing_for_good(&ep->core);

    pthread_mutex_lock(&domain->lock);
    list_remove(&ep->in_domain);
    pthread_mutex_unlock(&domain->lock);
    unbind_endpoint(ep);
    ep_close(&ep->core, &closing);
    if (av)
        av->users--;
    domain->users--;
    closes_done++;
    return 0;
}

static void free_own_state(struct endpoint *core)
{
    struct fabric_ep *ep = fabric_ep_of_core(core);

    list_for_each_safe(at, &ep->operations) {
        struct operation *operation = container_of(at, struct operation, link);

        operation->remote = NULL;
        operation_destroy(ep, operation);
    }
    remotes_fini(ep);
    ids_fini(&ep->operation_ids);
    free(ep->spare);
}

static const struct front_end front_end = { harvest_serve, free_own_state, multi_receive_divide };
static struct fi_ops endpoint_fid_ops = FID_OPS(endpoint_close, endpoint_bind, endpoint_control);

static struct fi_ops_ep endpoint_ops = {
    sizeof(endpoint_ops), endpoint_cancel,    endpoint_get_option, endpoint_set_option,
    no_transmit_context,  no_receive_context, no_size_left,        no_size_left,
};

static struct fi_ops_cm connection_ops = {
    sizeof(connection_ops),
    no_set_name,
    endpoint_get_name,
    no_get_peer,
    no_connect,
    no_listen,
    no_accept,
    no_reject,
    no_shutdown,
    no_join,
};

/* A source address from fi_getinfo() names a UDP port, an interface, or both. */
static void take_source_address(struct config *config, const struct name *source)
{
    uint32_t host = htonl(epid_node(source->epid));
    uint16_t port = epid_port(source->epid);
    bool is_ipv6 = epid_kind(source->epid) != EPID_UDP && source->contact.ipv6_count;

    if (epid_kind(source->epid) != EPID_UDP && !is_ipv6)
        return;
    config->hal = CONFIG_HAL_UDP;
    config->devices |= DEVICE_NETWORK;
    config->is_well_known = port != 0;
    if (port)
        config->udp_ports = (struct config_range){ port, port };
    if (is_ipv6)
        inet_ntop(AF_INET6, source->contact.bytes, config->udp_interface,
                  sizeof(config->udp_interface));
    else if (host)
        inet_ntop(AF_INET, &host, config->udp_interface, sizeof(config->udp_interface));
}

static void describe_endpoint(struct fabric_ep *ep, const struct fi_info *info, void *context)
{
    ep->fid = (struct fid_ep){ { FI_CLASS_EP, context, &endpoint_fid_ops },
                               &endpoint_ops,
                               &connection_ops,
                               &message_ops,
                               &rma_ops,
                               &tagged_ops,
                               &atomic_ops,
                               NULL };
    ep->caps = info_complete_caps(info->caps);
    ep->transmit.op_flags = info->tx_attr ? info->tx_attr->op_flags : 0;
    ep->receive.op_flags = info->rx_attr ? info->rx_attr->op_flags : 0;
    ep->queue_size = MAX(info->tx_attr ? info->tx_attr->size : 0, QUEUE_SIZE);
    ep->least_multi_receive = LEAST_MULTI_RECEIVE;
    ep->operation_ids.random = system_random();
    list_init(&ep->operations);
    list_init(&ep->busy_remotes);
    ep->core.front_end = &front_end;
}

static enum status create_endpoint(struct domain *domain, const struct fi_info *info,
                                   const struct config *config, void *context,
                                   struct fabric_ep **out, struct failure *why)
{
    struct endpoint *core = ep_allocate(sizeof(**out), why);

    if (!core)
        return STATUS_NO_MEMORY;
    *out = fabric_ep_of_core(core);
    (*out)->domain = domain;
    describe_endpoint(*out, info, context);
    core->config = *config;
    core->config.cuda |= !!(info->caps & FI_HMEM);
    if (config->service_level == CONFIG_UNSET)
        core->config.service_level = 0;
    return ep_open(core, job_key, -1, why);
}

int endpoint_open(struct fid_domain *parent, struct fi_info *info, struct fid_ep **out,
                  void *context)
{
    struct domain *domain = domain_of(parent);
    struct fabric_ep *ep = NULL;
    struct config config;
    struct failure why;
    struct name source;

    if (!info || !out || !info_suits_endpoint(info))
        return -FI_EINVAL;
    int cancel_state = cancel_disable();
    unsigned plugs = stdio_plug();
    enum status error = parameters_read(&config, &why);

    if (info->src_addr && name_read(info->src_addr, &source))
        take_source_address(&config, &source);
    if (!error)
        error = create_endpoint(domain, info, &config, context, &ep, &why);
    stdio_unplug(plugs);
    cancel_restore(cancel_state);
    opens_tried++;
    if (error && !config.quiet_errors)
        log_warning("cannot open an endpoint: %s", why.text);
    if (error)
        return -fabric_errno(error);
    pthread_mutex_lock(&domain->lock);
    list_append(&domain->endpoints, &ep->in_domain);
    pthread_mutex_unlock(&domain->lock);
    domain->users++;
    opens_done++;
    *out = &ep->fid;
    return 0;
}
