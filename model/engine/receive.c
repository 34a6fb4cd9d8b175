#include "receive.h"
#include "file.h"
#include "flow.h"
#include "rules.h"
#include "stats.h"
#include "tid.h"

enum { TYPE_EXPECTED, TYPE_EAGER, TYPE_ERROR = 3 };
enum { RTE_FLOW_SEQUENCE = 2, RTE_FLOW_GENERATION = 4 };
enum {
    TYPE_SHIFT = 12,
    IN_EAGER_SHIFT = 15,
    EAGER_INDEX_SHIFT = 16,
    SC4_SHIFT = 27,
    RHF_SEQUENCE_SHIFT = 28,
    EAGER_OFFSET_SHIFT = 32,
    HEADER_OFFSET_SHIFT = 44,
    RTE_SHIFT = 56,
};
enum { RHF_BYTES = 8, LAST_RHF_SEQUENCE = 13, EAGER_HEAD_MASK = 0x7ff, ECC_BLIND_PAYLOAD = 32 };

static void set_register(struct context *context, unsigned index, uint64_t value)
{
    atomic_store_explicit(&context->view->registers[index], value, memory_order_release);
}

static void show_tails(struct context *context)
{
    const struct receiver *receiver = &context->receiver;
    unsigned tail = receiver->tail * options.header_size / 4;

    set_register(context, REG_EAGER_TAIL, receiver->eager_tail);
    set_register(context, REG_EAGER_OFFSET, receiver->eager_used / BLOCK);
    set_register(context, REG_HEADER_TAIL, tail);
    context->view->header_tail = tail;
}

void receiver_copy_tail(struct context *context, unsigned dwords)
{
    if (options.flags & HFI1_CAP_DMA_RTAIL)
        *context->receiver.tail_copy = dwords;
}

void receiver_init(struct context *context)
{
    context->receiver = (struct receiver){ .headers = context_data(context, MAPPING_HEADERS, 0),
                                           .eager = context_data(context, MAPPING_EAGER, 0),
                                           .tail_copy = context_data(context, MAPPING_TAIL, 0),
                                           .sequence = 1 };
}

void receiver_stop(struct context *context)
{
    context->receiver.stopped = context->was_stopped = true;
}

void receiver_restart(struct context *context)
{
    receiver_init(context);
    memset(context->receiver.headers, 0, context_mapping_length(context, MAPPING_HEADERS));
    set_register(context, REG_HEADER_HEAD, 0);
    set_register(context, REG_EAGER_HEAD, 0);
    show_tails(context);
}

static bool header_queue_has_room(const struct context *context)
{
    unsigned head = 4 * (context->view->registers[REG_HEADER_HEAD] & HEADER_HEAD_MASK);

    if (head % options.header_size || head / options.header_size >= options.header_count) {
        rule_broken(RULE_HEADER_HEAD, context_user(context), "dword %u", head / 4);
        return false;
    }
    return (context->receiver.tail + 1) % options.header_count != head / options.header_size;
}

static void wake_if_urgent(struct context *context, const struct packet *packet)
{
    if (packet_get(packet, KDETH_URGENT) && atomic_exchange(&context->view->wants_urgent, false)) {
        context->view->urgent = true;
        files_wake(context);
    }
}

static bool numbers_entries(const struct context *context)
{
    return !(options.flags & HFI1_CAP_DMA_RTAIL) &&
           !(options.tail_hides_sequence && context->was_stopped);
}

static void post_header(struct context *context, const struct packet *packet, uint64_t rhf)
{
    struct receiver *receiver = &context->receiver;
    uint8_t *entry = receiver->headers + (size_t)receiver->tail * options.header_size;
    unsigned slack = options.header_size - HEADER_BYTES - RHF_BYTES;
    /* The header moves about, for clients that would not read its offset. */
    unsigned offset = random_below(slack / 8 + 1) * 8;

    rhf |= packet_get(packet, LRH_DWORDS) | packet_get(packet, PBC_SC4) << SC4_SHIFT |
           (uint64_t)offset / 4 << HEADER_OFFSET_SHIFT;
    if (numbers_entries(context))
        rhf |= (uint64_t)receiver->sequence << RHF_SEQUENCE_SHIFT;
    memcpy(entry + offset, packet->header + PBC_BYTES, HEADER_BYTES);
    atomic_store_explicit((_Atomic uint64_t *)(entry + options.header_size - RHF_BYTES), rhf,
                          memory_order_release);
    receiver->sequence = receiver->sequence % LAST_RHF_SEQUENCE + 1;
    receiver->tail = (receiver->tail + 1) % options.header_count;
    receiver_copy_tail(context, receiver->tail * options.header_size / 4);
    show_tails(context);
    wake_if_urgent(context, packet);
}

static bool make_eager_room(struct context *context, unsigned length)
{
    struct receiver *receiver = &context->receiver;
    unsigned head = context->view->registers[REG_EAGER_HEAD] & EAGER_HEAD_MASK;
    unsigned next = (receiver->eager_tail + 1) % options.eager_count;

    if (head >= options.eager_count) {
        rule_broken(RULE_EAGER_HEAD, context_user(context), "index %u", head);
        return false;
    }
    if (options.flags & HFI1_CAP_MULTI_PKT_EGR ? receiver->eager_used + length <= options.eager_size
                                               : !receiver->eager_used)
        return true;
    if (next == head)
        return false;
    receiver->eager_tail = next;
    receiver->eager_used = 0;
    return true;
}

/* Returns the RHF bits that say where the payload went. */
static uint64_t store_eager(struct context *context, const struct packet *packet, bool full)
{
    struct receiver *receiver = &context->receiver;

    if (!packet->length)
        return 0;
    if (full || !make_eager_room(context, packet->length)) {
        stats.dropped_eager_full++;
        return RHF_TID;
    }

    uint64_t offset = receiver->eager_used;
    memcpy(receiver->eager + (size_t)receiver->eager_tail * options.eager_size + offset,
           packet->payload, packet->length);
    receiver->eager_used += round_up(packet->length, BLOCK);
    stats.eager_packets++;
    return 1U << IN_EAGER_SHIFT | receiver->eager_tail << EAGER_INDEX_SHIFT |
           offset / BLOCK << EAGER_OFFSET_SHIFT;
}

static uint64_t flow_error_bits(enum flow_outcome outcome)
{
    stats.flow_sequence_errors += outcome == FLOW_WRONG_SEQUENCE;
    stats.flow_generation_errors += outcome == FLOW_WRONG_GENERATION;
    if (outcome == FLOW_WRONG_SEQUENCE)
        return (uint64_t)RTE_FLOW_SEQUENCE << RTE_SHIFT;
    return outcome == FLOW_WRONG_GENERATION ? (uint64_t)RTE_FLOW_GENERATION << RTE_SHIFT : 0;
}

static void receive_expected(struct context *context, const struct packet *packet,
                             const struct harm *harm)
{
    struct flow_verdict verdict = flow_judge(context, packet);
    uint64_t rhf = TYPE_EXPECTED << TYPE_SHIFT | harm->rhf_errors;

    if (verdict.keep_payload && (harm->bad_tid || !tids_accept(context, packet))) {
        stats.tid_errors++;
        post_header(context, packet, rhf | RHF_TID | flow_error_bits(verdict.outcome));
        return;
    }
    /* Damage out of order could spoil data that the client has rightly accepted already. */
    if (verdict.keep_payload && (!harm->rhf_errors || verdict.outcome == FLOW_IN_ORDER))
        tids_store(context, packet);

    bool unnoticed =
        harm->rhf_errors == RHF_ECC && packet->length <= ECC_BLIND_PAYLOAD && !verdict.keep_header;
    bool damaged = harm->rhf_errors && !unnoticed;
    if (!damaged || options.damage_advances_flow) {
        flow_commit(context, &verdict);
        rhf |= flow_error_bits(verdict.outcome);
    }
    if (verdict.keep_header || damaged)
        post_header(context, packet, rhf);
    else
        stats.suppressed_headers += verdict.outcome == FLOW_IN_ORDER;
}

bool packet_needs_eager(const struct packet *packet)
{
    return !packet_is_expected(packet) ||
           (packet_get(packet, BTH_FECN) && packet_get(packet, KDETH_SUPPRESS));
}

void receive_packet(struct context *context, const struct packet *packet, const struct harm *harm)
{
    uint64_t error_code = packet_get(packet, KDETH_VERSION) == 1 ? harm->error_code : RTE_VERSION;

    if (context->receiver.stopped)
        stats.dropped_stopped++;
    else if (packet_get(packet, KDETH_JOB_KEY) != context->job_key)
        stats.dropped_job_key++;
    else if (harm->headers_full || !header_queue_has_room(context))
        stats.dropped_headers_full++;
    else if (error_code)
        post_header(context, packet, TYPE_ERROR << TYPE_SHIFT | error_code << RTE_SHIFT);
    else if (packet_needs_eager(packet))
        post_header(context, packet,
                    TYPE_EAGER << TYPE_SHIFT | harm->rhf_errors |
                        store_eager(context, packet, harm->eager_full));
    else
        receive_expected(context, packet, harm);
}
