/* The memory of sends, from when they are queued until neither the peer nor the device needs them.
 */
#include "ptl_ips/flow/flow.h"

#include <stdlib.h>
#include <string.h>

enum {
    CONN_QUEUE_BYTES = MIB,
    ENGINE_QUEUE_BYTES = 32 * MIB,
    FRUGAL_QUEUE_BYTES = 64 * KIB, /* what each connection may queue once the engine is full */
};

static const uint32_t class_capacity[SEND_CLASSES] = { 128, 2 * KIB, 16 * KIB, 64 * KIB };

/* SEND_CLASSES for a size that is too large for any. */
static unsigned class_for(uint32_t capacity)
{
    unsigned size_class = 0;

    while (size_class < SEND_CLASSES && class_capacity[size_class] < capacity)
        size_class++;
    return size_class;
}

static struct spares *spares_of(struct flow_engine *engine, unsigned size_class)
{
    return &engine->large_sends[size_class - SMALL_SEND_CLASSES];
}

void send_pools_init(struct flow_engine *engine)
{
    for (unsigned size_class = 0; size_class < SEND_CLASSES; size_class++) {
        uint32_t size = ALIGN_UP(sizeof(struct send) + class_capacity[size_class], CACHE_LINE);

        if (size_class < SMALL_SEND_CLASSES)
            pool_init(&engine->send_pools[size_class], size);
        else
            spares_init(spares_of(engine, size_class), size, CONN_QUEUE_BYTES / size + 1);
    }
}

void send_pools_fini(struct flow_engine *engine)
{
    for (unsigned size_class = 0; size_class < SEND_CLASSES; size_class++) {
        if (size_class < SMALL_SEND_CLASSES)
            pool_fini(&engine->send_pools[size_class]);
        else
            spares_fini(spares_of(engine, size_class));
    }
}

static struct send *allocate(struct flow_engine *engine, unsigned size_class, uint32_t capacity)
{
    if (likely(size_class < SMALL_SEND_CLASSES))
        return pool_get(&engine->send_pools[size_class]);
    return size_class < SEND_CLASSES ? spares_get(spares_of(engine, size_class))
                                     : malloc(sizeof(struct send) + capacity);
}

static uint32_t cost_of(const struct send *send)
{
    return sizeof(*send) + MIN(send->capacity, CONN_QUEUE_BYTES);
}

struct send *send_create(struct flow *flow, enum wire_opcode opcode, uint32_t capacity)
{
    struct flow_conn *conn = flow_conn_of(flow);
    unsigned size_class = class_for(capacity);
    struct send *send = allocate(flow_engine_of(conn), size_class, capacity);

    if (unlikely(!send))
        return NULL;
    send->capacity = size_class < SEND_CLASSES ? class_capacity[size_class] : capacity;
    send->data = send->copy;
    send->owner = NULL;
    send->dma_rails = 0;
    send->length = send->packets = 0;
    flow_address(flow, &send->header, opcode);
    conn->queued_bytes += cost_of(send);
    flow_engine_of(conn)->queued_bytes += cost_of(send);
    return send;
}

static void send_destroy(struct flow_engine *engine, struct send *send)
{
    unsigned size_class = class_for(send->capacity);

    if (send->owner)
        flow_up_retire(send);
    if (likely(size_class < SMALL_SEND_CLASSES))
        pool_put(&engine->send_pools[size_class], send);
    else if (size_class < SEND_CLASSES)
        spares_put(spares_of(engine, size_class), send);
    else
        free(send);
}

bool flow_conn_has_room(const struct flow_conn *conn)
{
    return conn->queued_bytes < FRUGAL_QUEUE_BYTES ||
           (conn->queued_bytes < CONN_QUEUE_BYTES &&
            flow_engine_of(conn)->queued_bytes < ENGINE_QUEUE_BYTES);
}

bool flow_conn_is_lightly_queued(const struct flow_conn *conn)
{
    return conn->queued_bytes < CONN_QUEUE_BYTES / 4;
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

void send_retire(struct flow_conn *conn, struct send *send)
{
    conn->queued_bytes -= cost_of(send);
    flow_engine_of(conn)->queued_bytes -= cost_of(send);
    if (likely(send_dma_is_complete(conn->path.engine, send)))
        send_destroy(flow_engine_of(conn), send);
    else
        list_append(&flow_engine_of(conn)->awaiting_dma, &send->link);
}

void flow_retire(struct flow *flow, struct send *send)
{
    chain_remove(&flow->queue, &send->link);
    send_retire(flow_conn_of(flow), send);
}

void sends_reap(struct flow_engine *engine, bool regardless)
{
    list_for_each_safe(at, &engine->awaiting_dma) {
        if (regardless || send_dma_is_complete(&engine->path, send_at(at))) {
            list_remove(at);
            send_destroy(engine, send_at(at));
        }
    }
}
