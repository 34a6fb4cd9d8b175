#include "flow.h"

#define SEQUENCE UINT64_C(0x7ff)
#define VALID (UINT64_C(1) << 32)
#define MAY_SUPPRESS (UINT64_C(1) << 33)
#define KEEP_AFTER_SEQUENCE_ERROR (UINT64_C(1) << 34)
#define KEEP_HEADER_ON_GENERATION_ERROR (UINT64_C(1) << 35)
#define KEEP_PAYLOAD_ON_GENERATION_ERROR (UINT64_C(1) << 36)
#define SEQUENCE_MISMATCH (UINT64_C(1) << 37)
#define GENERATION_MISMATCH (UINT64_C(1) << 38)
#define STATUS (SEQUENCE_MISMATCH | GENERATION_MISMATCH)
/* A reserved bit that goes with any status bit, so that a write which clears the status, by
 * setting those same bits, still changes the word. */
#define STATUS_IS_CHIPS (UINT64_C(1) << 63)

static uint64_t marked(uint64_t word)
{
    return word & STATUS ? word | STATUS_IS_CHIPS : word & ~STATUS_IS_CHIPS;
}

static uint64_t take_write(struct context *context, unsigned flow)
{
    _Atomic uint64_t *shared = &context->view->registers[REG_FLOWS + flow];
    uint64_t *known = &context->flows[flow];

    for (uint64_t written; (written = *shared) != *known;) {
        uint64_t word = marked((written & ~STATUS) | (*known & STATUS & ~written));
        if (atomic_compare_exchange_strong(shared, &written, word))
            *known = word;
    }
    return *known;
}

void flows_take_writes(struct context *context)
{
    for (unsigned flow = 0; flow < FLOWS; flow++)
        take_write(context, flow);
}

static bool generation_matches(uint64_t word, const struct packet *packet)
{
    uint32_t mask = options.flags & HFI1_CAP_EXTENDED_PSN ? 0xfffff : 0x1fff;

    return ((word >> SEQUENCE_BITS ^ packet_get(packet, BTH_GENERATION)) & mask) == 0;
}

struct flow_verdict flow_judge(struct context *context, const struct packet *packet)
{
    unsigned flow = packet_get(packet, BTH_FLOW);
    uint64_t word = take_write(context, flow);
    struct flow_verdict verdict = { FLOW_UNCHECKED, true, true, flow, word, word };

    if (!(word & VALID) || !(options.flags & HFI1_CAP_HDRSUPP))
        return verdict;
    if (!generation_matches(word, packet)) {
        verdict.outcome = FLOW_WRONG_GENERATION;
        verdict.keep_payload = word & KEEP_PAYLOAD_ON_GENERATION_ERROR;
        verdict.keep_header = word & KEEP_HEADER_ON_GENERATION_ERROR;
        verdict.after = marked(word | GENERATION_MISMATCH);
    } else if (word & SEQUENCE_MISMATCH || (word & SEQUENCE) != packet_get(packet, BTH_SEQUENCE)) {
        verdict.outcome = FLOW_WRONG_SEQUENCE;
        verdict.keep_payload = verdict.keep_header = word & KEEP_AFTER_SEQUENCE_ERROR;
        verdict.after = marked(word | SEQUENCE_MISMATCH);
    } else {
        verdict.outcome = FLOW_IN_ORDER;
        verdict.keep_header = !(word & MAY_SUPPRESS && packet_get(packet, KDETH_SUPPRESS));
        verdict.after = (word & ~SEQUENCE) | ((word + 1) & SEQUENCE);
    }
    return verdict;
}

void flow_commit(struct context *context, const struct flow_verdict *verdict)
{
    uint64_t before = verdict->before;

    if (atomic_compare_exchange_strong(&context->view->registers[REG_FLOWS + verdict->flow],
                                       &before, verdict->after))
        context->flows[verdict->flow] = verdict->after;
}

void flows_save(struct context *context, uint64_t words[FLOWS])
{
    flows_take_writes(context);
    memcpy(words, context->flows, sizeof(context->flows));
}

void flows_restore(struct context *context, const uint64_t words[FLOWS])
{
    for (unsigned flow = 0; flow < FLOWS; flow++) {
        uint64_t word = words[flow] ? words[flow] : VALID | MAY_SUPPRESS | random_below(1U << 31);
        context->view->registers[REG_FLOWS + flow] = context->flows[flow] = word;
    }
}
