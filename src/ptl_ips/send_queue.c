/* The memory of sends, from when they are queued until neither the peer nor the device needs them.
 */
#include "ptl_ips/engine.h"

#include <stdlib.h>

enum {
    CONN_QUEUE_BYTES = MIB,
    ENGINE_QUEUE_BYTES = 32 * MIB,
    FRUGAL_QUEUE_BYTES = 64 * KIB, /* for each connection, past that */
};

static const uint32_t class_capacity[SEND_CLASSES] = { 128, 2 * KIB, 16 * KIB, 64 * KIB };

/* SEND_CLASSES for a size that has no pool. */
static unsigned class_for(uint32_t capacity)
{
    unsigned size_class = 0;

    while (size_class < SEND_CLASSES && class_capacity[size_class] < capacity)
        size_class++;
    return size_class;
}

void send_pools_init(struct ips *ips)
{
    for (unsigned size_class = 0; size_class < SEND_CLASSES; size_class++)
        pool_init(&ips->send_pools[size_class],
                  ALIGN_UP(sizeof(struct send) + class_capacity[size_class], CACHE_LINE));
}

void send_pools_fini(struct ips *ips)
{
    for (unsigned size_class = 0; size_class < SEND_CLASSES; size_class++)
        pool_fini(&ips->send_pools[size_class]);
}

static uint32_t cost_of(const struct send *send)
{
    return sizeof(*send) + MIN(send->capacity, CONN_QUEUE_BYTES);
}

struct send *send_create(struct flow *flow, enum wire_opcode opcode, uint32_t capacity)
{
    struct conn *conn = conn_of(flow);
    unsigned size_class = class_for(capacity);
    struct send *send = size_class < SEND_CLASSES ? pool_get(&conn->ips->send_pools[size_class])
                                                  : malloc(sizeof(*send) + capacity);

    if (unlikely(!send))
        return NULL;
    send->capacity = size_class < SEND_CLASSES ? class_capacity[size_class] : capacity;
    send->data = send->copy;
    send->msg = NULL;
    send->ticket = 0;
    send->length = send->packets = 0;
    send->rail = flow_rail(flow);
    flow_address(flow, &send->header, opcode);
    conn->queued_bytes += cost_of(send);
    conn->ips->queued_bytes += cost_of(send);
    return send;
}

static void send_destroy(struct ips *ips, struct send *send)
{
    unsigned size_class = class_for(send->capacity);

    if (send->msg)
        rendezvous_settle(send->msg, send->length);
    if (size_class < SEND_CLASSES)
        pool_put(&ips->send_pools[size_class], send);
    else
        free(send);
}

bool conn_has_queue_room(const struct conn *conn)
{
    return conn->queued_bytes < FRUGAL_QUEUE_BYTES ||
           (conn->queued_bytes < CONN_QUEUE_BYTES && conn->ips->queued_bytes < ENGINE_QUEUE_BYTES);
}

void flow_append(struct flow *flow, struct send *send)
{
    chain_append(&flow->queue, &send->link);
    if (!flow->unsent)
        flow->unsent = send;
    if (flow->deadline == NEVER)
        flow->deadline = FROM_NEXT_PASS;
}

struct send *flow_queue(struct flow *flow, enum wire_opcode opcode, uint32_t capacity)
{
    struct send *send = send_create(flow, opcode, capacity);

    if (likely(send))
        flow_append(flow, send);
    return send;
}

struct send *flow_enlarge_last(struct flow *flow, uint32_t capacity)
{
    struct send *old = send_at(chain_last(&flow->queue));
    struct send *send = flow_queue(flow, old->header.opcode, capacity);

    if (!send)
        return NULL;
    send->header = old->header;
    send->length = old->length;
    memcpy(send->copy, old->copy, old->length);
    if (flow->unsent == old)
        flow->unsent = send;
    flow_retire(flow, old);
    return send;
}

void send_retire(struct conn *conn, struct send *send)
{
    conn->queued_bytes -= cost_of(send);
    conn->ips->queued_bytes -= cost_of(send);
    if (likely(send_is_released(conn->ips, send)))
        send_destroy(conn->ips, send);
    else
        list_append(&conn->ips->lingering, &send->link);
}

void flow_retire(struct flow *flow, struct send *send)
{
    chain_remove(&flow->queue, &send->link);
    send_retire(conn_of(flow), send);
}

void ips_reap_lingering(struct ips *ips, bool regardless)
{
    list_for_each_safe(at, &ips->lingering) {
        if (regardless || send_is_released(ips, send_at(at))) {
            list_remove(at);
            send_destroy(ips, send_at(at));
        }
    }
}
