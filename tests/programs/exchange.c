/* The scenes in which ranks send first, some of them leave, and only then the rest receive.
 *
 * Chatter fits in what a receiver holds. A flood does not, so each receiver, once it has sent,
 * gives all its senders a reason to go on. Until then it is sending, or stuck in a send, which is
 * such a reason too. A send that needs a receive never blocks, and is reaped last.
 */
#include "plan.h"

enum { MAX_FLOWS = 3, STAYS = -1 };

struct flow {
    int from, to; /* ranks */
    struct range batch, marker, abandoned;
};

struct exchange {
    bool is_flood;
    struct flow flows[MAX_FLOWS], *end;
    int groups[MAX_RANKS];     /* by receiver */
    int departures[MAX_RANKS]; /* an action from DISCONNECT to EXIT, or STAYS */
    bool drains_first[MAX_RANKS];
    unsigned senders[MAX_RANKS]; /* by receiver */
    unsigned leavers;
};

static bool closes(const struct exchange *exchange, int rank)
{
    return exchange->departures[rank] >= CLOSE;
}

static bool stays(const struct exchange *exchange, int rank)
{
    return exchange->departures[rank] == STAYS;
}

static void pick_flows(struct exchange *exchange)
{
    int from = below(program.rank_count), to = other_rank(from);

    for (int tries = between(1, MAX_FLOWS); tries > 0; tries--) {
        if (!(exchange->senders[to] & RANK_BIT(from)))
            *exchange->end++ = (struct flow){ .from = from, .to = to };
        exchange->senders[to] |= RANK_BIT(from);
        if (one_in(3)) {
            from = other_rank(to);
        } else {
            from = to;
            to = other_rank(from);
        }
    }
}

/* A receiver that closes may refuse what it was sent. One that exits without it looks dead to its
 * senders, which report the loss. */
static void pick_departure(struct exchange *exchange, int rank, int departure)
{
    exchange->departures[rank] = departure;
    exchange->drains_first[rank] = departure == EXIT || (closes(exchange, rank) && !one_in(3));
    exchange->leavers |= RANK_BIT(rank);
}

static void pick_departures(struct exchange *exchange)
{
    for (int rank = 0; rank < program.rank_count; rank++)
        exchange->departures[rank] = STAYS;
    for (struct flow *flow = exchange->flows; flow < exchange->end; flow++) {
        if (one_in(flow == exchange->flows ? 4 : 2))
            continue;
        if (one_in(4))
            pick_departure(
                exchange, flow->to,
                PICK(DISCONNECT, FORCE_DISCONNECT, FORCE_DISCONNECT, between(CLOSE, EXIT)));
        else
            pick_departure(exchange, flow->from,
                           one_in(6) ? FORCE_DISCONNECT : between(DISCONNECT, EXIT));
    }
}

/* A graceful disconnect would wait for such sends for ever, and a graceful close does for 2 s. */
static bool pick_abandoning(const struct exchange *exchange, const struct flow *flow)
{
    if (exchange->departures[flow->to] == EXIT)
        return false;
    switch (exchange->departures[flow->from]) {
    case STAYS:
        return closes(exchange, flow->to) && one_in(2);
    case DISCONNECT:
        return false;
    case CLOSE:
        return one_in(40);
    default:
        return one_in(2);
    }
}

static void fill_flow(struct exchange *exchange, struct flow *flow)
{
    const int volume = exchange->is_flood ? between(4 * MIB, 12 * MIB) : 1 + below(2 << below(18));
    const bool both_stay = stays(exchange, flow->from) && stays(exchange, flow->to);

    if (!exchange->groups[flow->to])
        exchange->groups[flow->to] = new_group();
    flow->batch = new_batch(flow->from, flow->to, exchange->groups[flow->to], volume,
                            both_stay ? WITH_RENDEZVOUS : 0);
    if (pick_abandoning(exchange, flow))
        flow->abandoned = new_batch(flow->from, flow->to, new_group(), 1 + below(128 * KIB),
                                    WITH_RENDEZVOUS | ABANDONED);
}

static struct range split_off(struct range *range)
{
    struct range head = { range->first, between(range->first, range->end) };

    range->first = head.end;
    return head;
}

static void add_sends(const struct flow *flow)
{
    struct range batch = flow->batch, abandoned = flow->abandoned;

    if (abandoned.end) {
        add_range_step(flow->from, SEND, split_off(&batch));
        add_range_step(flow->from, SEND, split_off(&abandoned));
    }
    add_range_step(flow->from, SEND, batch);
    add_range_step(flow->from, REAP_EAGER, flow->batch);
    add_range_step(flow->from, SEND, flow->marker);
    add_range_step(flow->from, SEND, abandoned);
}

enum reason { NO_REASON, MARKERS, VAIN_PROBES, VAIN_RECEIVE, BLOCKED_SEND };

static void add_marker_receives(struct exchange *exchange, int rank)
{
    struct range receives = { program.receive_count, program.receive_count };

    for (struct flow *flow = exchange->flows; flow < exchange->end; flow++) {
        if (flow->to == rank)
            receives.end =
                new_receives_for(flow->marker, pick_source(rank, endpoint_of(flow->from))).end;
    }
    add_range_step(rank, START_RECEIVES, receives);
    add_range_step(rank, REAP_RECEIVES, receives);
}

/* Returns -1 if @rank has several. */
static int only_sender(const struct exchange *exchange, int rank)
{
    for (int sender = 0; sender < program.rank_count; sender++) {
        if (exchange->senders[rank] == RANK_BIT(sender))
            return sender;
    }
    return -1;
}

/* With several senders, a reason that named one could leave another held. */
static int pick_reason_source(const struct exchange *exchange, int rank)
{
    const int sender = only_sender(exchange, rank);

    return sender < 0 ? ANY_SOURCE : pick_source(rank, endpoint_of(sender));
}

static enum reason pick_reason(const struct exchange *exchange, int rank)
{
    const int sender = only_sender(exchange, rank);

    if (sender >= 0 && !exchange->senders[sender] && has_address(rank, endpoint_of(sender)) &&
        one_in(4))
        return BLOCKED_SEND;
    return PICK(MARKERS, MARKERS, VAIN_PROBES, VAIN_RECEIVE);
}

/* A synchronous send, which @sender receives only after its flood, and which ends before it leaves.
 */
static void add_blocked_send(int rank, int sender)
{
    const struct range send = new_marker(rank, sender);

    program.messages[send.first].is_synchronous = true;
    add_range_step(rank, SEND, send);
    add_receives_for(sender, send);
    add_await(sender, RANK_BIT(rank));
}

/* @sent has the number of steps after which each rank has sent everything. */
static void add_await_senders(const struct exchange *exchange, int rank, struct step step,
                              const int *sent)
{
    for (int sender = 0; sender < program.rank_count; sender++)
        step.until[sender] = exchange->senders[rank] & RANK_BIT(sender) ? sent[sender] : 0;
    add_step(rank, step);
}

/* It ends when all that is for @rank has been sent. */
static void add_reason(struct exchange *exchange, int rank, enum reason reason, const int *sent)
{
    struct step await = { .action = PICK(AWAIT_OUTSIDE, AWAIT_POLLING) };
    struct range vain = { 0 };

    if (reason == MARKERS) {
        add_marker_receives(exchange, rank);
    } else if (reason == BLOCKED_SEND) {
        add_blocked_send(rank, only_sender(exchange, rank));
    } else if (reason == VAIN_PROBES) {
        await = (struct step){ AWAIT_PROBING, .endpoint = pick_reason_source(exchange, rank) };
    } else if (reason == VAIN_RECEIVE) {
        /* A sender that has finished may leave, which fails a receive that names it. */
        vain = new_vain_receive(exchange->leavers ? ANY_SOURCE : pick_reason_source(exchange, rank),
                                IS_CANCELLED);
        add_range_step(rank, START_RECEIVES, vain);
    }
    add_await_senders(exchange, rank, await, sent);
    add_range_step(rank, REAP_RECEIVES, vain);
}

static void add_traffic(struct exchange *exchange)
{
    enum reason reasons[MAX_RANKS] = { NO_REASON };
    int sent[MAX_RANKS] = { 0 };

    for (int rank = 0; exchange->is_flood && rank < program.rank_count; rank++)
        reasons[rank] = pick_reason(exchange, rank);
    for (struct flow *flow = exchange->flows; flow < exchange->end; flow++) {
        fill_flow(exchange, flow);
        if (reasons[flow->to] == MARKERS)
            flow->marker = new_marker(flow->from, flow->to);
        add_sends(flow);
        sent[flow->from] = program.step_counts[flow->from];
    }
    for (int rank = 0; rank < program.rank_count; rank++) {
        if (exchange->senders[rank])
            add_reason(exchange, rank, reasons[rank], sent);
    }
}

static void add_disconnects(struct exchange *exchange, int rank, const int *endpoints)
{
    for (struct flow *flow = exchange->flows; flow < exchange->end; flow++) {
        if (flow->from == rank || flow->to == rank)
            add_disconnect(rank, endpoints[flow->from + flow->to - rank],
                           exchange->departures[rank]);
    }
}

static void add_departures(struct exchange *exchange)
{
    int endpoints[MAX_RANKS] = { 0 };

    for (int rank = 0; rank < program.rank_count; rank++) {
        endpoints[rank] = endpoint_of(rank);
        if (exchange->drains_first[rank] && exchange->groups[rank])
            add_drain(rank, exchange->groups[rank], below(ORDERS), true);
    }
    for (struct flow *flow = exchange->flows; flow < exchange->end; flow++) {
        if (closes(exchange, flow->from))
            add_range_step(flow->from, TEST_SENDS, flow->abandoned);
    }
    for (int rank = 0; rank < program.rank_count; rank++) {
        if (closes(exchange, rank))
            add_restart(rank, exchange->departures[rank]);
        else if (!stays(exchange, rank))
            add_disconnects(exchange, rank, endpoints);
    }
    for (struct flow *flow = exchange->flows; flow < exchange->end; flow++) {
        if (!closes(exchange, flow->from))
            add_range_step(flow->from, REAP_SENDS, flow->abandoned);
    }
}

/* A sender that has left comes back with more, while its receiver takes the old with the new. */
static bool add_sequels(struct exchange *exchange, int receiver)
{
    bool added = false;

    for (struct flow *flow = exchange->flows; flow < exchange->end; flow++) {
        if (flow->to != receiver || !stays(exchange, receiver) || stays(exchange, flow->from) ||
            exchange->senders[flow->from] || !one_in(3))
            continue;
        ensure_connected(flow->from, receiver);
        struct range sequel =
            new_batch(flow->from, receiver, exchange->groups[receiver], 1 + below(256 * KIB), 0);

        add_range_step(flow->from, SEND, sequel);
        add_range_step(flow->from, REAP_SENDS, sequel);
        added = true;
    }
    return added;
}

/* Most receivers ask only when the leavers have left. */
static void add_drains(struct exchange *exchange)
{
    for (int rank = 0; rank < program.rank_count; rank++) {
        if (exchange->groups[rank] && !closes(exchange, rank) && !one_in(4))
            add_await(rank, exchange->leavers);
    }
    for (int rank = 0; rank < program.rank_count; rank++) {
        if (!exchange->groups[rank] || closes(exchange, rank))
            continue;
        bool has_sequel = add_sequels(exchange, rank);

        add_drain(rank, exchange->groups[rank], below(ORDERS), !has_sequel);
    }
}

static void add_remainders(struct exchange *exchange)
{
    for (struct flow *flow = exchange->flows; flow < exchange->end; flow++) {
        if (stays(exchange, flow->from) && stays(exchange, flow->to))
            add_range_step(flow->from, REAP_SENDS, flow->batch);
    }
    for (struct flow *flow = exchange->flows; flow < exchange->end; flow++) {
        if (!flow->abandoned.end || closes(exchange, flow->to))
            continue;
        add_await(flow->to, RANK_BIT(flow->from));
        add_receives_for(flow->to, flow->abandoned);
        if (!closes(exchange, flow->from))
            note_broken_link(flow->from, flow->to);
    }
}

static void add_exchange(bool is_flood)
{
    struct exchange exchange = { .is_flood = is_flood, .end = exchange.flows };

    pick_flows(&exchange);
    pick_departures(&exchange);
    for (struct flow *flow = exchange.flows; flow < exchange.end; flow++) {
        ensure_connected(flow->from, flow->to);
        if (!stays(&exchange, flow->to) || one_in(2))
            ensure_connected(flow->to, flow->from);
    }
    add_barrier();
    add_traffic(&exchange);
    add_departures(&exchange);
    add_drains(&exchange);
    add_remainders(&exchange);
}

void add_chatter(void)
{
    add_exchange(false);
}

void add_flood(void)
{
    add_exchange(true);
}
