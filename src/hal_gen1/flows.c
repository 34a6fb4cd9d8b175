/* The context's TID flows, with which the adapter checks the PSNs of expected packets.
 *
 * A flow that is not valid checks nothing, so a free one is disarmed: valid, in a generation that
 * no packet has.  Each flow's generations count on from owner to owner, and start at random so that
 * they differ from those of the context's previous job. */
#include "base/random.h"
#include "base/system.h"
#include "hal_gen1/context.h"

void gen1_flows_init(struct gen1 *gen1, bool suppress)
{
    gen1->flows = (struct gen1_flows){
        /* A sharer that stops while it owns its whole quota leaves half or more to the rest. */
        .quota = gen1->sharers ? MIN(TID_FLOWS / 2, 2 * TID_FLOWS / gen1->sharers) : TID_FLOWS,
        .disarmed = (1U << (gen1->hal.caps.psn_bits - HEADER_SEQUENCE_BITS)) - 1,
        .suppress = suppress,
    };
}

static volatile uint64_t *register_of(const struct gen1 *gen1, uint32_t flow)
{
    return &gen1->registers[ur_rcvtidflowtable + flow];
}

/* Reading back waits for the write, and for the payloads that the adapter stored before it. */
static void write_register(struct gen1 *gen1, uint32_t flow, uint32_t generation, uint64_t bits)
{
    *register_of(gen1, flow) =
        (uint64_t)generation << HEADER_SEQUENCE_BITS | FLOW_VALID | FLOW_CLEAR_STATUS | bits;
    atomic_thread_fence(memory_order_seq_cst);
    (void)*register_of(gen1, flow);
}

static void disarm_flow(struct gen1 *gen1, uint32_t flow)
{
    write_register(gen1, flow, gen1->flows.disarmed, 0);
}

static void arm_flow(struct gen1 *gen1, uint32_t flow)
{
    write_register(gen1, flow, gen1->shared->generations[flow],
                   FLOW_KEEP_AFTER_SEQUENCE_ERROR | FLOW_REPORT_GENERATION_ERROR |
                       (gen1->flows.suppress ? FLOW_SUPPRESS : 0));
}

void gen1_flows_set_up(struct gen1 *gen1)
{
    uint64_t random = system_random();

    for (uint32_t flow = 0; flow < TID_FLOWS; flow++) {
        gen1->shared->generations[flow] = random_next(&random) % gen1->flows.disarmed;
        disarm_flow(gen1, flow);
    }
}

static bool try_allocate(struct gen1 *gen1, uint32_t flow)
{
    uint8_t nobody = 0;

    if (!atomic_compare_exchange_strong(&gen1->shared->flow_owners[flow], &nobody,
                                        gen1->subcontext + 1))
        return false;
    gen1->flows.owned |= 1U << flow;
    return true;
}

/* Flows are used in turn, so that a flow's generation repeats as late as possible. */
bool gen1_flow_allocate(struct gen1 *gen1, uint32_t *flow)
{
    struct gen1_flows *flows = &gen1->flows;

    if ((uint32_t)__builtin_popcount(flows->owned) >= flows->quota)
        return false;
    for (uint32_t tries = 0; tries < TID_FLOWS; tries++) {
        *flow = flows->next++ % TID_FLOWS;
        if (try_allocate(gen1, *flow))
            return true;
    }
    return false;
}

void gen1_flow_release(struct gen1 *gen1, uint32_t flow)
{
    disarm_flow(gen1, flow);
    gen1->flows.owned &= ~(1U << flow);
    store_release(&gen1->shared->flow_owners[flow], 0);
}

void gen1_flows_release_all(struct gen1 *gen1)
{
    for (uint32_t flow = 0; flow < TID_FLOWS; flow++) {
        if (atomic_load(&gen1->shared->flow_owners[flow]) == gen1->subcontext + 1)
            gen1_flow_release(gen1, flow);
    }
}

uint32_t gen1_flow_arm(struct gen1 *gen1, uint32_t flow)
{
    uint32_t *generation = &gen1->shared->generations[flow];

    *generation = (*generation + 1) % gen1->flows.disarmed;
    arm_flow(gen1, flow);
    return *generation;
}

uint32_t gen1_flow_progress(const struct gen1 *gen1, uint32_t flow, uint32_t generation)
{
    uint32_t psn = *register_of(gen1, flow) & HEADER_PSN_MASK;

    atomic_thread_fence(memory_order_acquire);
    return psn >> HEADER_SEQUENCE_BITS == generation ? psn % (1 << HEADER_SEQUENCE_BITS) : 0;
}

void gen1_flows_restore(struct gen1 *gen1)
{
    for (uint32_t flow = 0; flow < TID_FLOWS; flow++) {
        if (*register_of(gen1, flow) & FLOW_VALID)
            continue;
        if (gen1->flows.owned >> flow & 1)
            arm_flow(gen1, flow);
        else if (try_allocate(gen1, flow))
            gen1_flow_release(gen1, flow);
    }
}
