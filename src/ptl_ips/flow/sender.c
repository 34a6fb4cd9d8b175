#include "ptl_ips/flow/sender.h"

#include <stdlib.h>

enum { PACKET_OVERHEAD = 100 }; /* our header and the network's */

#define IDLE_LIFE (2 * SECOND)
#define LEAST_REORDER_TIME (250 * MICROSECOND)
#define LONG_QUEUE MILLISECOND
#define LONGEST_ROUND_TRIP SECOND

static uint32_t full_packet(const struct flow *flow)
{
    return flow->fragment + PACKET_OVERHEAD;
}

uint32_t send_wire_bytes(const struct send *send, uint32_t psn, uint32_t count)
{
    uint32_t shortened = count - (count && psn == send->first);

    return send_offset(send, psn + count) - send_offset(send, psn) + count * PACKET_OVERHEAD -
           shortened * send->gain;
}

/* Of the packets from flow->acked up to @end, which have all been sent. */
static uint32_t bytes_up_to(struct flow *flow, uint32_t end)
{
    uint32_t bytes = 0, psn = flow->acked;

    for (struct list *at = flow->queue.first; psn != end; at = at->next) {
        const struct send *send = send_at(at);
        uint32_t count = MIN(end - psn, send->first + send->packets - psn);

        bytes += send_wire_bytes(send, psn, count);
        psn += count;
    }
    return bytes;
}

static void start_lane(struct flow *flow)
{
    const struct flow_conn *conn = flow_conn_of(flow);

    *lane_of(flow) = (struct lane){ 0 };
    congestion_init(flow_congestion(flow), full_packet(flow), flow_hal(flow)->caps.first_window);
    if (!path_has_clock(conn->path.engine))
        congestion_never_pace(flow_congestion(flow), conn->credits * full_packet(flow));
    if (!flow_lane(flow) && conn->least_round_trip)
        delay_recall_least(&flow_congestion(flow)->delay, conn->least_round_trip,
                           flow_conn_now(conn));
}

/* Until the peer says otherwise, it is taken to have as many senders as we have receivers, as it
 * does in an all-to-all. */
struct sender *sender_get(struct flow_conn *conn)
{
    if (likely(conn->sender))
        return conn->sender;
    struct flow_engine *engine = flow_engine_of(conn);
    unsigned lanes = flow_conn_lane_count(conn);
    struct sender *sender = malloc(sizeof(*sender) + lanes * sizeof(sender->lanes[0]));

    if (!sender)
        return NULL;
    *sender = (struct sender){ .wake_at = NEVER,
                               .used_at = flow_conn_now(conn),
                               .heard_at = flow_conn_now(conn),
                               .senders = ++engine->sender_count };
    conn->sender = sender;
    for (unsigned i = 0; i < conn->flow_count; i++) {
        struct flow *flow = &conn->flows[i];

        sender->flows[i].unacked_bytes = bytes_up_to(flow, flow->sent);
        sender->flows[i].granted = flow->sent;
        start_lane(flow);
    }
    return sender;
}

void sender_destroy(struct flow_conn *conn)
{
    flow_engine_of(conn)->sender_count -= conn->sender != NULL;
    free(conn->sender);
    conn->sender = NULL;
}

/* Only what it has lately measured, so that the least of an earlier route does not live on. */
static void remember_least(struct flow_conn *conn)
{
    uint32_t least = conn->sender->lanes[0].congestion.delay.least[0];

    if (least != UINT32_MAX)
        conn->least_round_trip = least;
}

/* Senders that start together build up a queue that makes the timeout several round trips long, and
 * a lost tail would hold up the round for those.  So an early probe goes once a report is overdue.
 * But where the time goes on waiting for a CPU, it would only add to the peer's work. */
static uint64_t early_probe_time(struct flow *flow)
{
    const struct flow_conn *conn = flow_conn_of(flow);
    const struct delay *delay = &flow_congestion(flow)->delay;
    uint64_t silent_since = conn->sender->used_at;

    if (delay->company != COMPANY_SENDERS ||
        delay_queued(delay) <= MAX(LONG_QUEUE, conn->path.round_trip * MICROSECOND / 2) ||
        flow->sent == flow->acked || flow->paused || flow->backoff ||
        flow_sender_of(flow)->probed_silence == silent_since)
        return NEVER;
    return silent_since + delay->smoothed + delay->smoothed / 4;
}

bool sender_take_early_probe(struct flow *flow)
{
    const struct flow_conn *conn = flow_conn_of(flow);

    if (early_probe_time(flow) > flow_conn_now(conn))
        return false;
    flow_sender_of(flow)->probed_silence = conn->sender->used_at;
    return true;
}

static uint64_t next_wake(struct flow_conn *conn)
{
    uint64_t due = conn->sender->wake_at;

    for (unsigned i = 0; i < conn->flow_count; i++) {
        uint64_t probe_due = early_probe_time(&conn->flows[i]);

        due = MIN(due, probe_due);
    }
    return due;
}

uint64_t sender_schedule(struct flow_conn *conn)
{
    const struct sender *sender = conn->sender;

    if (!flow_conn_is_acknowledged(conn) || sender->unstriped.first)
        return next_wake(conn);
    for (unsigned lane = 0; lane < flow_conn_lane_count(conn); lane++)
        congestion_end_round(&conn->sender->lanes[lane].congestion);
    if (flow_conn_now(conn) < sender->used_at + IDLE_LIFE)
        return sender->used_at + IDLE_LIFE;
    remember_least(conn);
    sender_destroy(conn);
    return NEVER;
}

uint32_t sender_in_flight(struct flow *flow)
{
    const struct flow_conn *conn = flow_conn_of(flow);
    uint32_t bytes = 0;

    for (unsigned i = flow_lane(flow) ? flow->index : 0;
         i <= MAX(flow->index, 1) && i < conn->flow_count; i++) {
        const struct flow_sender *state = &conn->sender->flows[i];

        bytes += state->unacked_bytes -
                 MIN(state->unacked_bytes, state->buffered * full_packet(&conn->flows[i]));
    }
    return bytes;
}

/* What was in flight on the old path says nothing of the new one, whether it is lost or not. */
void sender_follow_path(struct flow *flow, bool is_new)
{
    struct congestion *congestion = flow_congestion(flow);
    uint32_t senders = congestion->senders;

    congestion->packet = (float)full_packet(flow);
    if (!is_new)
        return;
    start_lane(flow);
    congestion_count_senders(congestion, senders);
    if (sender_in_flight(flow))
        congestion_timed_out(congestion, sender_in_flight(flow));
}

/* Only what would wait in the receiver's queue counts against our share of that, and so a long path
 * can hold more than a small queue. */
static uint32_t budget_room(struct flow *flow, uint32_t in_flight, bool *needs_grant)
{
    const struct flow_conn *conn = flow_conn_of(flow);
    uint32_t share = budget_share(conn->queue_kib, conn->sender->senders, flow->fragment);
    int32_t granted = (int32_t)(flow_sender_of(flow)->granted - flow->sent);
    uint32_t most =
        share / flow->fragment * full_packet(flow) + (uint32_t)flow_congestion(flow)->on_wire;

    *needs_grant = !share && granted <= 0;
    if (!share)
        return MAX(granted, 0);
    return MAX((most - MIN(most, in_flight)) / full_packet(flow), (uint32_t)MAX(granted, 0));
}

struct room sender_room(struct flow *flow)
{
    struct flow_conn *conn = flow_conn_of(flow);
    uint32_t in_flight = sender_in_flight(flow), packet = (uint32_t)flow_congestion(flow)->packet;
    struct congestion_room free =
        congestion_room(flow_congestion(flow), in_flight, flow_conn_now(conn));
    struct room room;

    uint32_t allowed = budget_room(flow, in_flight, &room.needs_grant);

    packet = MIN(packet, full_packet(flow));
    room.unacked = MIN(free.window / packet, allowed);
    room.now = MIN(free.paced / packet, allowed);
    if (!room.now && (room.unacked || flow_congestion(flow)->delay.probe_due != NEVER))
        conn->sender->wake_at = MIN(conn->sender->wake_at, flow_conn_now(conn) + free.wait);
    return room;
}

uint32_t sender_room_to_resend(struct flow *flow, uint32_t missing)
{
    struct flow_conn *conn = flow_conn_of(flow);
    uint32_t in_flight = sender_in_flight(flow), packet = (uint32_t)flow_congestion(flow)->packet;
    struct congestion_room free = congestion_room(
        flow_congestion(flow), in_flight - MIN(in_flight, missing * packet), flow_conn_now(conn));

    if (!free.paced && free.window)
        conn->sender->wake_at = MIN(conn->sender->wake_at, flow_conn_now(conn) + free.wait);
    return free.paced / packet;
}

/* The entries must last for a round trip, however many reports are asked for. */
static bool is_time_to_time(struct flow *flow)
{
    const struct flow_conn *conn = flow_conn_of(flow);

    return flow_conn_now(conn) - lane_of(flow)->timed_at >=
           flow_congestion(flow)->delay.smoothed / (TIMED_PACKETS / 2);
}

static void time_packet(struct flow *flow, uint32_t psn, bool is_resent)
{
    struct lane *lane = lane_of(flow);

    lane->timed_at = flow_conn_now(flow_conn_of(flow));
    lane->timed[lane->next_timed++ % TIMED_PACKETS] =
        (struct timed_packet){ .sent_at = lane->timed_at,
                               .psn = psn,
                               .window = (uint32_t)flow_congestion(flow)->window,
                               .in_flight = sender_in_flight(flow),
                               .flow = flow->index,
                               .is_resent = is_resent };
}

void sender_note_sent(struct flow *flow, uint32_t bytes, bool is_timed)
{
    struct flow_conn *conn = flow_conn_of(flow);
    struct sender *sender = conn->sender;
    struct flow_sender *state = flow_sender_of(flow);
    struct congestion *congestion = flow_congestion(flow);
    bool is_of_train = congestion_is_in_train(congestion);

    if (!sender_in_flight(flow))
        sender->heard_at = flow_conn_now(conn);
    state->unacked_bytes += bytes;
    if (serial_before(state->granted, flow->sent))
        state->granted = flow->sent;
    sender->used_at = flow_conn_now(conn);
    congestion_sent(congestion, bytes, flow_conn_now(conn));
    if (is_timed && (is_of_train ? !congestion_is_in_train(congestion) : is_time_to_time(flow)))
        time_packet(flow, flow->sent - 1, false);
}

/* A first window may be many times the share that its sender then learns of.  Without samples, that
 * share could not grow until all was mended. */
static bool needs_timed_resends(const struct congestion *congestion)
{
    return congestion_is_in_first_window(congestion) && congestion->senders > 1 &&
           congestion_has_round_trip(congestion);
}

/* A report on a packet that was sent twice could be of either, so most resends are not timed. */
void sender_note_resent(struct flow *flow, uint32_t psn, uint32_t count, uint32_t bytes)
{
    struct flow_conn *conn = flow_conn_of(flow);

    for (unsigned i = 0; i < TIMED_PACKETS; i++) {
        struct timed_packet *timed = &lane_of(flow)->timed[i];

        if (timed->flow == flow->index && timed->psn - psn < count)
            timed->sent_at = 0;
    }
    if (needs_timed_resends(flow_congestion(flow)) && is_time_to_time(flow))
        time_packet(flow, psn + count - 1, true);
    conn->sender->has_resent = true;
    congestion_sent(flow_congestion(flow), bytes, flow_conn_now(conn));
}

static void note_delivered(struct flow *flow, uint32_t before)
{
    struct flow_conn *conn = flow_conn_of(flow);
    uint32_t after = sender_in_flight(flow);

    conn->sender->used_at = conn->sender->heard_at = flow_conn_now(conn);
    if (after < before)
        congestion_delivered(flow_congestion(flow), before - after, before);
}

/* The first of the packets was missing.  The others are taken to be those that were buffered, until
 * the next report counts those again. */
void sender_note_acked(struct flow *flow, uint32_t upto)
{
    struct flow_sender *state = flow_sender_of(flow);
    uint32_t before = sender_in_flight(flow);

    state->unacked_bytes -= bytes_up_to(flow, upto);
    state->buffered -= MIN(state->buffered, upto - flow->acked - 1);
    if (upto == flow->sent)
        state->buffered = 0;
    note_delivered(flow, before);
    if (flow->index && upto == flow->sent && !flow->unsent)
        congestion_restart(flow_congestion(flow));
}

void sender_note_buffered(struct flow *flow, const struct reported *reported)
{
    struct flow_sender *state = flow_sender_of(flow);
    uint32_t before = sender_in_flight(flow), count = 0;

    for (uint32_t i = 0; i < (reported->bits + 7) / 8; i++) {
        state->bitmap[i] = reported->bitmap[i];
        count += __builtin_popcount(reported->bitmap[i]);
    }
    state->reported = (struct reported){ state->bitmap, reported->from, reported->bits };
    state->buffered = MIN(count, reported->bits);
    note_delivered(flow, before);
}

/* The resend was not needed, so the path reorders: wait for longer before the next. */
static void take_duplicate(struct flow *flow)
{
    struct sender *sender = flow_conn_of(flow)->sender;
    uint64_t round_trip = flow_congestion(flow)->delay.smoothed;

    if (!sender->has_resent)
        return;
    sender->has_resent = false;
    sender->reorder_time =
        MAX(MIN(2 * sender->reorder_time, MAX(round_trip, 8 * LEAST_REORDER_TIME)),
            MAX(round_trip / 8, LEAST_REORDER_TIME));
    congestion_undo(flow_congestion(flow));
}

static struct timed_packet *find_timed(struct flow *flow, uint32_t psn)
{
    struct lane *lane = lane_of(flow);

    for (unsigned age = 1; age <= TIMED_PACKETS; age++) {
        struct timed_packet *timed = &lane->timed[(lane->next_timed - age) % TIMED_PACKETS];

        if (timed->sent_at && timed->psn == psn && timed->flow == flow->index)
            return timed;
    }
    return NULL;
}

static bool has_timing(const struct hal_packet *report)
{
    return report->header->kdeth & BIT_TIMED && report->arrived;
}

/* The network's part of a round trip is what is left without the time for which the packet waited
 * at the peer, and the report here.  It is 0 if the times make no sense, as after a step of a
 * clock. */
static uint32_t network_part(const struct hal_packet *report, uint64_t total, uint64_t wall)
{
    uint64_t here = wall - report->arrived, there = report->header->word[WORD_ACK_DELAY];

    return here < total && there < total - here && total < LONGEST_ROUND_TRIP ? total - here - there
                                                                              : 0;
}

/* What the flow's lane has lately carried of the connection's traffic. */
static float lane_part(struct flow *flow)
{
    const struct flow_conn *conn = flow_conn_of(flow);
    float own = congestion_rate(flow_congestion(flow), flow_conn_now(conn)), all = 0;

    for (unsigned lane = 0; lane < flow_conn_lane_count(conn); lane++)
        all += congestion_rate(&conn->sender->lanes[lane].congestion, flow_conn_now(conn));
    return all > own ? own / all : 1;
}

/* Of the peer's senders, as a sample has it.  The peer adds up the lanes of each. */
static float mean_rate(struct flow *flow, const struct hal_header *report)
{
    float payload =
        census_rate_of(report->kdeth >> BITS_RATE_SHIFT & ((1U << CENSUS_RATE_BITS) - 1));

    return payload * lane_part(flow) * (float)full_packet(flow) /
           (float)(flow->fragment + flow_gain(flow)) / SECOND;
}

struct timed_probe {
    uint64_t sent_at;
    uint32_t round_trip; /* as network_part() gives it */
};

static struct timed_probe time_probe(struct flow_conn *conn, const struct hal_packet *answer)
{
    uint64_t wall = path_read_clock(conn->path.engine), now = flow_conn_now(conn);
    uint32_t age = path_microseconds(conn->path.engine) - answer->header->word[WORD_TIME];
    uint64_t sent_at = (now / MICROSECOND - age) * MICROSECOND;

    return (struct timed_probe){ sent_at, network_part(answer, now - sent_at, wall) };
}

/* Bulk data that begins in company may never find the path empty, as lone packets mostly do. */
void flow_time_idle_path(struct flow *flow, const struct hal_packet *answer)
{
    struct flow_conn *conn = flow_conn_of(flow);

    if (flow_lane(flow) || !has_timing(answer))
        return;
    uint32_t round_trip = time_probe(conn, answer).round_trip, least = conn->least_round_trip;

    /* It rises too, but slowly, in case the route has become longer. */
    if (round_trip)
        conn->least_round_trip =
            least && least < round_trip ? least + (round_trip - least) / 8 : round_trip;
}

static void take_timed_probe(struct flow *flow, const struct hal_packet *answer)
{
    struct flow_conn *conn = flow_conn_of(flow);
    struct timed_probe probe = time_probe(conn, answer);

    if (probe.round_trip)
        delay_sample_probe(&flow_congestion(flow)->delay, probe.round_trip, probe.sent_at,
                           flow_conn_now(conn));
}

static void take_timed_packet(struct flow *flow, const struct hal_packet *report)
{
    const struct hal_header *header = report->header;
    struct flow_conn *conn = flow_conn_of(flow);
    uint64_t wall = path_read_clock(conn->path.engine), now = flow_conn_now(conn);
    struct timed_packet *timed = find_timed(flow, header->word[WORD_TIMED_PSN]);
    uint64_t total = timed ? now - timed->sent_at : 0;
    uint32_t round_trip = network_part(report, total, wall);

    if (!round_trip)
        return;
    /* The report may be of the first copy, and then its time is too short. */
    uint32_t least = timed->is_resent ? delay_least(&flow_congestion(flow)->delay) : 0;
    struct congestion_sample sample = {
        .round_trip = MAX(round_trip, least),
        .waited = total - round_trip,
        .window = timed->window,
        .in_flight = timed->in_flight,
        .sending = flow->unsent ? flow->unsent->length : 0,
        .mean_rate = mean_rate(flow, header),
        .is_two_way = census_has_counted(&flow_engine_of(conn)->census, conn->census_epoch, now),
        .their_clock = header->word[WORD_CLOCK] + (wall - report->arrived) / MICROSECOND
    };

    timed->sent_at = 0;
    if (!timed->is_resent)
        path_sample_round_trip(&conn->path, total / MICROSECOND);
    congestion_sample(flow_congestion(flow), &sample, now);
}

static void take_senders(struct flow_conn *conn, uint32_t senders)
{
    conn->sender->senders = senders;
    for (unsigned lane = 0; lane < flow_conn_lane_count(conn); lane++)
        congestion_count_senders(&conn->sender->lanes[lane].congestion, senders);
}

/* A grant knows only of those that came before it, so it never lowers what the peer has said. */
void flow_conn_note_senders(struct flow_conn *conn, uint32_t senders)
{
    if (senders > 1 && sender_get(conn) && senders > conn->sender->lanes[0].congestion.senders)
        take_senders(conn, senders);
}

void sender_take_report(struct flow *flow, const struct hal_packet *report)
{
    const struct hal_header *header = report->header;
    struct flow_conn *conn = flow_conn_of(flow);
    struct flow_sender *state = flow_sender_of(flow);
    uint32_t budget = header->word[WORD_BUDGET], seen = header->word[WORD_SEEN];
    uint32_t granted = seen + (budget >> BUDGET_GRANT_SHIFT);

    if (budget & BUDGET_SENDERS_MASK)
        take_senders(conn, budget & BUDGET_SENDERS_MASK);
    if (flow->sent - seen <= WIRE_MAX_WINDOW && serial_before(state->granted, granted))
        state->granted = granted;
    if (unlikely(header->kdeth & BIT_DUPLICATE))
        take_duplicate(flow);
    if (has_timing(report) && header->kdeth & BIT_ANSWER)
        take_timed_probe(flow, report);
    else if (has_timing(report))
        take_timed_packet(flow, report);
    if (flow_conn_has_unsent(conn))
        flow_conn_mark_ready(conn);
}
