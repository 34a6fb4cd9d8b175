#include "fabric/target.h"

#include "core/post.h"
#include "core/user_copy.h"
#include "fabric/reduce.h"
#include "fabric/report.h"

/* A request that has been read. */
struct access {
    struct peer *peer;
    struct rma_header header;
    uint32_t cq_data;
    struct rma_target target;
    const uint8_t *payload;
    struct region *region; /* once it is allowed, with one user more */
    uint8_t *memory;
};

static bool is_atomic(struct rma_header header)
{
    return header.opcode >= RMA_ATOMIC;
}

static bool writes(struct rma_header header)
{
    return header.opcode != RMA_READ && !(is_atomic(header) && header.op == FI_ATOMIC_READ);
}

static bool reads(struct rma_header header)
{
    return header.opcode != RMA_WRITE && header.opcode != RMA_ATOMIC;
}

static bool parse_request(struct access *access, const struct ptl_msg *request)
{
    struct rma_header header = access->header;

    if (request->length < sizeof(access->target) || header.opcode > RMA_COMPARE)
        return false;
    memcpy(&access->target, request->buffer, sizeof(access->target));
    access->payload = request->buffer + sizeof(access->target);
    uint64_t length = access->target.length;
    size_t element =
        is_atomic(header) ? reduce_element_size(header.opcode, header.datatype, header.op) : 1;
    unsigned arrays =
        writes(header) && !rma_is_bulk(length) ? 1 + (header.opcode == RMA_COMPARE) : 0;

    return element && length % element == 0 && !(is_atomic(header) && rma_is_bulk(length)) &&
           request->length == sizeof(access->target) + arrays * length;
}

static int check_access(const struct region *region, const struct access *access)
{
    uint64_t needed = (writes(access->header) ? FI_REMOTE_WRITE : 0) |
                      (reads(access->header) ? FI_REMOTE_READ : 0);
    uint64_t offset = access->target.address - region->base;

    if (needed & ~region->access)
        return ERROR_BAD_ACCESS;
    if (access->target.address < region->base || offset > region->length ||
        access->target.length > region->length - offset)
        return ERROR_BAD_RANGE;
    return 0;
}

static int enter_region(struct domain *domain, struct access *access)
{
    pthread_mutex_lock(&domain->regions_mutex);
    uint64_t *key = map_find(&domain->regions, access->target.key);
    struct region *region = key ? container_of(key, struct region, fid.key) : NULL;
    int error = region ? check_access(region, access) : ERROR_BAD_KEY;

    if (!error) {
        atomic_fetch_add(&region->users, 1);
        access->region = region;
        access->memory =
            (uint8_t *)((uintptr_t)region->start + (access->target.address - region->base));
    }
    pthread_mutex_unlock(&domain->regions_mutex);
    return error;
}

static enum status reduce_on_gpu(struct fabric_ep *ep, const struct access *access,
                                 const uint8_t *before)
{
    uint64_t length = access->target.length;
    uint8_t after[INJECT_BYTES];

    memcpy(after, before, length);
    reduce_apply(access->header.datatype, access->header.op, after, access->payload,
                 access->payload + length, length);
    return memcmp(before, after, length) ? ep_copy_to_user(&ep->core, access->memory, after, length)
                                         : STATUS_OK;
}

static enum status apply_atomic(struct fabric_ep *ep, const struct access *access, uint8_t *before)
{
    uint64_t length = access->target.length;
    enum status error = STATUS_OK;

    pthread_mutex_lock(&ep->domain->regions_mutex);
    if (reads(access->header) || ep->core.gpu)
        error = ep_copy_from_user(&ep->core, before, access->memory, length);
    if (!error && ep->core.gpu)
        error = reduce_on_gpu(ep, access, before);
    else if (!error)
        reduce_apply(access->header.datatype, access->header.op, access->memory, access->payload,
                     access->payload + length, length);
    pthread_mutex_unlock(&ep->domain->regions_mutex);
    return error;
}

static enum status apply_access(struct fabric_ep *ep, const struct access *access, uint8_t *result)
{
    if (is_atomic(access->header))
        return apply_atomic(ep, access, result);
    if (access->header.opcode == RMA_READ)
        return ep_copy_from_user(&ep->core, result, access->memory, access->target.length);
    return ep_copy_to_user(&ep->core, access->memory, access->payload, access->target.length);
}

static void report_access(struct fabric_ep *ep, const struct access *access)
{
    struct rma_header header = access->header;
    bool is_read = header.opcode != RMA_WRITE && header.opcode != RMA_ATOMIC;
    struct fi_cq_tagged_entry entry = {
        .flags = FI_COMPLETION | FI_REMOTE_CQ_DATA | (is_atomic(header) ? FI_ATOMIC : FI_RMA) |
                 (is_read ? FI_REMOTE_READ : FI_REMOTE_WRITE),
        .len = access->target.length,
        .buf = access->memory,
        .data = access->cq_data,
    };

    report_count(ep, is_read ? COUNT_REMOTE_READ : COUNT_REMOTE_WRITE, 0);
    if (writes(header) && access->region->counter)
        counter_add(access->region->counter, false, 1);
    if (header.has_cq_data)
        report_queue(ep, ep->receive.cq, (struct completion){ .entry = entry }, access->peer);
}

static void reply(struct peer *peer, uint32_t id, int error, const void *data, uint32_t length)
{
    rma_send_or_reset(peer, (struct rma_header){ id, RMA_REPLY, 0, 0, 0 }, error, data,
                      error ? 0 : length);
}

static void serve_at_once(struct fabric_ep *ep, struct access *access)
{
    uint8_t result[INJECT_BYTES];
    int error = enter_region(ep->domain, access);

    if (!error) {
        error = apply_access(ep, access, result);
        if (!error)
            report_access(ep, access);
        atomic_fetch_sub(&access->region->users, 1);
    }
    reply(access->peer, access->header.id, error, result,
          reads(access->header) ? access->target.length : 0);
}

/* The bytes of a write that is refused are received into no buffer. */
static bool start_bulk(struct fabric_ep *ep, struct operation *operation,
                       const struct access *access)
{
    uint32_t id = access->header.id;
    struct outgoing outgoing = { access->peer, wire_bulk_tag(UNTAGGED_READ, id),
                                 .kind = KIND_UNTAGGED };

    if (access->header.opcode == RMA_READ)
        return ep_isend(&outgoing, access->memory, access->target.length, &operation->bulk);
    return ep_irecv(&ep->core, wire_bulk_pattern(access->peer, UNTAGGED_WRITTEN, id),
                    access->memory, access->region ? access->target.length : 0, NULL,
                    &operation->bulk);
}

static bool serve_bulk(struct fabric_ep *ep, struct access *access)
{
    struct operation *operation = operation_create(ep, OPERATION_SERVED, NULL, 0);

    if (!operation)
        return false;
    operation->error = enter_region(ep->domain, access);
    operation->region = access->region;
    operation->header = access->header;
    operation->cq_data = access->cq_data;
    operation->data = access->memory;
    operation->length = access->target.length;
    bool is_refused_read = operation->error && access->header.opcode == RMA_READ;

    if (is_refused_read)
        reply(access->peer, access->header.id, operation->error, NULL, 0);
    if (is_refused_read || !start_bulk(ep, operation, access)) {
        operation_destroy(ep, operation);
        return is_refused_read;
    }
    request_join(operation->bulk, operation);
    access->peer->callers++;
    return true;
}

static void abandon_bulk(struct fabric_ep *ep, struct peer *peer, uint32_t id)
{
    struct envelope bytes = { .low = wire_bulk_tag(UNTAGGED_WRITTEN, id) };
    struct request *receive = receive_queue_search(&ep->core.mq.posted[KIND_UNTAGGED], peer, bytes);

    if (receive)
        mq_withdraw(receive, STATUS_DEVICE_FAILED);
}

bool target_serve(struct fabric_ep *ep, const struct ptl_msg *request, struct rma_header header)
{
    struct access access = { request->peer, header, .cq_data = request->tag.high };

    if (header.opcode == RMA_ABANDON)
        abandon_bulk(ep, access.peer, header.id);
    else if (!parse_request(&access, request))
        reply(access.peer, header.id, ERROR_BAD_REQUEST, NULL, 0);
    else if (rma_is_bulk(access.target.length))
        return serve_bulk(ep, &access);
    else
        serve_at_once(ep, &access);
    return true;
}

/* The bytes of a read are its own reply. */
void target_end_bulk(struct fabric_ep *ep, struct operation *operation, const struct request *bulk)
{
    struct peer *peer = bulk->msg.peer;
    struct access access = { peer,
                             operation->header,
                             operation->cq_data,
                             .target.length = operation->length,
                             .region = operation->region,
                             .memory = operation->data };

    operation_fail(operation, bulk->msg.status);
    if (!operation->error)
        report_access(ep, &access);
    if (operation->error || operation->header.opcode == RMA_WRITE)
        reply(peer, operation->header.id, operation->error, NULL, 0);
    if (peer->ops->flush)
        peer->ops->flush(peer);
    peer->callers--;
    operation_destroy(ep, operation);
}
