#include "fabric/info.h"

#include "core/runtime.h"
#include "fabric/name.h"
#include "fabric/objects.h"
#include "fabric/parameters.h"

#include <rdma/providers/fi_prov.h>
#include <stdlib.h>
#include <strings.h>

enum { MOST_QUEUE_SIZE = MIB, MOST_OBJECTS = 64 * KIB, MOST_ENDPOINTS = 4 * KIB };

/* With these flags a utility provider is asking, to put itself on top.  We need none. */
#define ASKED_BY_PROVIDER (UINT64_C(0xf) << 58)

#define MESSAGE_CAPS (FI_MSG | FI_TAGGED)
#define MEMORY_CAPS (FI_RMA | FI_ATOMIC)
#define MESSAGE_DIRECTIONS (FI_SEND | FI_RECV)
#define MEMORY_DIRECTIONS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define TRANSMIT_CAPS \
    (MESSAGE_CAPS | MEMORY_CAPS | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_HMEM)
#define RECEIVE_CAPS                                                                              \
    (MESSAGE_CAPS | MEMORY_CAPS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV | \
     FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT | FI_HMEM)
#define ALL_CAPS (TRANSMIT_CAPS | RECEIVE_CAPS | DOMAIN_CAPS)

/* Messages are matched in order, and one-sided operations begin in order.  Neither waits for the
 * other kind.  Data is ordered only among operations of up to INJECT_BYTES. */
#define ORDERS                                                                                     \
    (FI_ORDER_SAS | FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_RMA_RAR | \
     FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR |                \
     FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

#define PROTOCOL 0x80617073U /* the top bit makes it a provider's own */
#define GENERIC_TAG_FORMAT UINT64_C(0xaaaaaaaaaaaaaaaa)

uint64_t info_complete_caps(uint64_t caps)
{
    if (!(caps & (MESSAGE_CAPS | MEMORY_CAPS)))
        caps |= MESSAGE_CAPS | MEMORY_CAPS;
    if (caps & MESSAGE_CAPS && !(caps & MESSAGE_DIRECTIONS))
        caps |= MESSAGE_DIRECTIONS;
    if (caps & MEMORY_CAPS && !(caps & MEMORY_DIRECTIONS))
        caps |= MEMORY_DIRECTIONS;
    return caps | DOMAIN_CAPS;
}

static bool is_our_name(const char *name)
{
    return !name || !strcasecmp(name, PROVIDER_NAME);
}

static bool is_our_address(const void *address, size_t size)
{
    struct name name;

    return !address || (size >= sizeof(name) && name_read(address, &name));
}

/* A source address that leaves all to the library. */
static const struct name anywhere = { .magic = NAME_MAGIC };

static bool is_our_source(const void *address, size_t size)
{
    return is_our_address(address, size) ||
           (size >= sizeof(anywhere) && !memcmp(address, &anywhere, sizeof(anywhere)));
}

static bool suits_transmit(const struct fi_tx_attr *attr)
{
    return !attr || (!(attr->caps & ~ALL_CAPS) && !(attr->op_flags & ~TRANSMIT_OP_FLAGS) &&
                     !(attr->msg_order & ~ORDERS) && !attr->comp_order &&
                     attr->inject_size <= INJECT_BYTES && attr->size <= MOST_QUEUE_SIZE &&
                     attr->iov_limit <= IOV_LIMIT && attr->rma_iov_limit <= 1);
}

static bool suits_receive(const struct fi_rx_attr *attr)
{
    return !attr || (!(attr->caps & ~ALL_CAPS) && !(attr->op_flags & ~RECEIVE_OP_FLAGS) &&
                     !(attr->msg_order & ~ORDERS) && !attr->comp_order &&
                     attr->size <= MOST_QUEUE_SIZE && attr->iov_limit <= IOV_LIMIT);
}

static bool suits_type(const struct fi_ep_attr *attr)
{
    return !attr || ((attr->type == FI_EP_UNSPEC || attr->type == FI_EP_RDM) &&
                     (!attr->protocol || attr->protocol == PROTOCOL) &&
                     attr->protocol_version <= 1 && attr->max_msg_size <= MOST_MESSAGE_BYTES &&
                     MAX(attr->max_order_raw_size,
                         MAX(attr->max_order_war_size, attr->max_order_waw_size)) <= INJECT_BYTES &&
                     attr->tx_ctx_cnt <= 1 && attr->rx_ctx_cnt <= 1);
}

/* An authorisation key would promise an isolation that we do not give; see PSM2_JOB_KEY. */
static bool suits_domain(const struct fi_domain_attr *attr)
{
    return !attr || (is_our_name(attr->name) && !(attr->caps & ~DOMAIN_CAPS) &&
                     (unsigned)attr->av_type <= FI_AV_TABLE &&
                     attr->mr_key_size <= sizeof(uint64_t) && attr->cq_data_size <= CQ_DATA_BYTES &&
                     attr->mr_iov_limit <= 1 && attr->ep_cnt <= MOST_ENDPOINTS &&
                     attr->cq_cnt <= MOST_OBJECTS && attr->cntr_cnt <= MOST_OBJECTS &&
                     attr->max_ep_tx_ctx <= 1 && attr->max_ep_rx_ctx <= 1 &&
                     !attr->max_ep_stx_ctx && !attr->max_ep_srx_ctx && !attr->auth_key_size);
}

bool info_suits_domain(const struct fi_info *info)
{
    return !(info->caps & ~ALL_CAPS) && info->addr_format == FI_FORMAT_UNSPEC &&
           suits_domain(info->domain_attr) &&
           (!info->fabric_attr || is_our_name(info->fabric_attr->name)) &&
           (!(info->caps & FI_HMEM) || runtime_has_gpu());
}

bool info_suits_endpoint(const struct fi_info *info)
{
    return info_suits_domain(info) && suits_type(info->ep_attr) && suits_transmit(info->tx_attr) &&
           suits_receive(info->rx_attr) && is_our_source(info->src_addr, info->src_addrlen) &&
           is_our_address(info->dest_addr, info->dest_addrlen);
}

/* Whether a list of providers asks for ours, and is not one of those to leave out. */
static bool names_us(const char *list)
{
    for (const char *at = list; at && *at && *list != '^'; at += *at != '\0') {
        size_t length = strcspn(at, ",;");

        if (length == strlen(PROVIDER_NAME) && !strncasecmp(at, PROVIDER_NAME, length))
            return true;
        at += length;
    }
    return false;
}

/* MPIs take the best provider by rules of their own, so one that merely answered would take over.
 */
static bool is_asked_for(const struct fi_info *hints)
{
    char *chosen = NULL;

    fi_param_get(NULL, "provider", &chosen);
    return names_us(chosen) || (hints->fabric_attr && names_us(hints->fabric_attr->prov_name));
}

static void offer_transmit(struct fi_tx_attr *attr, const struct fi_tx_attr *hint, uint64_t caps)
{
    attr->caps = caps & TRANSMIT_CAPS;
    attr->op_flags = hint->op_flags | (hint->op_flags & LEVEL_FLAGS ? 0 : FI_INJECT_COMPLETE);
    attr->msg_order = ORDERS;
    attr->inject_size = INJECT_BYTES;
    attr->size = MAX(hint->size, QUEUE_SIZE);
    attr->iov_limit = IOV_LIMIT;
    attr->rma_iov_limit = 1;
}

static void offer_receive(struct fi_rx_attr *attr, const struct fi_rx_attr *hint, uint64_t caps)
{
    attr->caps = caps & RECEIVE_CAPS;
    attr->op_flags = hint->op_flags;
    attr->msg_order = ORDERS;
    attr->size = MAX(hint->size, QUEUE_SIZE);
    attr->iov_limit = IOV_LIMIT;
}

static void offer_endpoint(struct fi_ep_attr *attr, const struct fi_ep_attr *hint)
{
    attr->type = FI_EP_RDM;
    attr->protocol = PROTOCOL;
    attr->protocol_version = 1;
    attr->max_msg_size = MOST_MESSAGE_BYTES;
    attr->max_order_raw_size = attr->max_order_war_size = attr->max_order_waw_size = INJECT_BYTES;
    attr->mem_tag_format = hint->mem_tag_format ? hint->mem_tag_format : GENERIC_TAG_FORMAT;
    attr->tx_ctx_cnt = attr->rx_ctx_cnt = 1;
}

/* We need no mode, but the two old ones are demands.  A domain that is open keeps its own. */
static int choose_mr_mode(uint32_t version, const struct fi_domain_attr *hint)
{
    int old_mode = hint->mr_mode & ~FI_MR_LOCAL;

    if (hint->domain)
        return domain_of(hint->domain)->mr_mode;
    if (old_mode == OLD_MODE_BASIC || old_mode == OLD_MODE_SCALABLE)
        return old_mode;
    return version < FI_VERSION(1, 5) ? OLD_MODE_SCALABLE : 0;
}

/* Every level of threading and progress is met by the highest, which is what we give. */
static void offer_domain(struct fi_domain_attr *attr, const struct fi_domain_attr *hint,
                         uint32_t version)
{
    attr->domain = hint->domain;
    attr->name = strdup(PROVIDER_NAME);
    attr->threading = hint->threading ? hint->threading : FI_THREAD_SAFE;
    attr->control_progress = hint->control_progress ? hint->control_progress : FI_PROGRESS_AUTO;
    attr->data_progress = hint->data_progress ? hint->data_progress : FI_PROGRESS_AUTO;
    attr->resource_mgmt = hint->resource_mgmt ? hint->resource_mgmt : FI_RM_ENABLED;
    attr->av_type = hint->av_type;
    attr->mr_mode = choose_mr_mode(version, hint);
    attr->mr_key_size = sizeof(uint64_t);
    attr->cq_data_size = CQ_DATA_BYTES;
    attr->cq_cnt = attr->cntr_cnt = MOST_OBJECTS;
    attr->ep_cnt = attr->tx_ctx_cnt = attr->rx_ctx_cnt = MOST_ENDPOINTS;
    attr->max_ep_tx_ctx = attr->max_ep_rx_ctx = attr->mr_iov_limit = 1;
    attr->mr_cnt = INT32_MAX;
    attr->caps = DOMAIN_CAPS;
}

#define HINT(type, member) (hints->member ? hints->member : &(const struct type){ 0 })

static void offer_all(struct fi_info *info, const struct fi_info *hints, uint32_t version)
{
    uint64_t asked =
        hints->caps | HINT(fi_tx_attr, tx_attr)->caps | HINT(fi_rx_attr, rx_attr)->caps;

    info->caps = asked ? info_complete_caps(asked) : ALL_CAPS & ~FI_HMEM;
    offer_transmit(info->tx_attr, HINT(fi_tx_attr, tx_attr), info->caps);
    offer_receive(info->rx_attr, HINT(fi_rx_attr, rx_attr), info->caps);
    offer_endpoint(info->ep_attr, HINT(fi_ep_attr, ep_attr));
    offer_domain(info->domain_attr, HINT(fi_domain_attr, domain_attr), version);
    info->fabric_attr->fabric = HINT(fi_fabric_attr, fabric_attr)->fabric;
    info->fabric_attr->name = strdup(PROVIDER_NAME);
}

/* False without memory. */
static bool give_address(void **address, size_t *size, const void *name)
{
    *address = name ? malloc(sizeof(struct name)) : NULL;
    if (*address)
        memcpy(*address, name, *size = sizeof(struct name));
    return !name || *address;
}

int info_get(uint32_t version, const char *node, const char *service, uint64_t flags,
             const struct fi_info *hints, struct fi_info **out)
{
    static const struct fi_info no_hints;
    struct name named;

    hints = hints ? hints : &no_hints;
    const void *source = hints->src_addr ? hints->src_addr : &anywhere;
    const void *destination = hints->dest_addr;

    if (flags & ASKED_BY_PROVIDER || !is_asked_for(hints) || !info_suits_endpoint(hints) ||
        ((node || service) && !name_resolve(node, service, flags, &named)))
        return -FI_ENODATA;
    parameters_hint();
    if (node || service)
        *(flags & FI_SOURCE || !node ? &source : &destination) = &named;
    struct fi_info *info = fi_allocinfo();

    if (!info)
        return -FI_ENOMEM;
    offer_all(info, hints, version);
    if (!info->domain_attr->name || !info->fabric_attr->name ||
        !give_address(&info->src_addr, &info->src_addrlen, source) ||
        !give_address(&info->dest_addr, &info->dest_addrlen, destination)) {
        fi_freeinfo(info);
        return -FI_ENOMEM;
    }
    *out = info;
    return 0;
}
