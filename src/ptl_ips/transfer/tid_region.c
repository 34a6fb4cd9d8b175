/* The receiving end of a TID flow.
 *
 * The device checks a packet only after it has stored it, so a damaged one, even a duplicate, may
 * have overwritten any region of its rail.  Hence a region's bytes count only once it is closed,
 * and the receive queue up to that moment has shown no damage. */
#include "ptl_ips/transfer/tid_region.h"

/* Each round may send most of a region again, while DATA resends only what is lost.  So after this
 * many rounds the region is revoked. */
enum { MOST_ROUNDS = 6 };

enum { REGIONS_PER_RAIL = 4 }; /* that one peer may have open */

void regions_init(struct xfer_engine *engine)
{
    engine->next_region = 0;
    pool_init(&engine->region_pool, sizeof(struct tid_region));
    for (unsigned rail = 0; rail < HAL_MAX_RAILS; rail++)
        list_init(&engine->regions[rail]);
}

static struct xfer_conn *conn_of_region(const struct tid_region *region)
{
    return xfer_conn_of(region->flow);
}

static uint32_t fragment_of(const struct xfer_conn *conn)
{
    return conn->flow.path.region_granules * WIRE_REGION_GRANULE;
}

unsigned regions_most(const struct xfer_conn *conn)
{
    return REGIONS_PER_RAIL * flow_conn_lane_count(&conn->flow);
}

bool regions_are_usable(const struct xfer_conn *conn)
{
    return conn->flow.path.region_granules && !xfer_up_is_silent(conn);
}

bool regions_are_at_limit(const struct xfer_conn *conn)
{
    unsigned count = 0;

    chain_for_each(at, &conn->regions)
        count++;
    return count >= conn->flow.path.region_limit;
}

static bool announce_region(struct tid_region *region)
{
    struct xfer_conn *conn = conn_of_region(region);
    const struct hal_region *pages = &region->pages;
    struct wire_region parameters = { fragment_of(conn), pages->flow, pages->generation,
                                      pages->count };
    uint32_t tid_bytes = pages->count * sizeof(pages->tids[0]);
    struct send *send = flow_queue(&conn->flow.flows[0], OP_REGION, sizeof(parameters) + tid_bytes);

    if (!send)
        return false;
    rendezvous_describe_grant(&send->header, region->transfer, region->flow, pages->length);
    send->header.word[WORD_REGION] = region->id;
    memcpy(send->copy, &parameters, sizeof(parameters));
    memcpy(send->copy + sizeof(parameters), pages->tids, tid_bytes);
    send->length = sizeof(parameters) + tid_bytes;
    return true;
}

/* REGION must fit one packet even if each page takes a TID. */
static uint32_t longest_region(struct flow *flow)
{
    uint32_t tids = (xfer_conn_of(flow)->flow.flows[0].fragment - sizeof(struct wire_region)) /
                    sizeof(uint32_t);

    return MIN(MIN(tids, HAL_REGION_TIDS) * HAL_PAGE, tid_hal(flow)->caps.grant_size);
}

uint32_t region_grant(struct flow *flow, struct transfer *transfer, uint32_t length)
{
    struct xfer_conn *conn = xfer_conn_of(flow);
    struct xfer_engine *engine = xfer_engine_of(conn);
    struct hal *hal = tid_hal(flow);
    struct tid_region *region = pool_get(&engine->region_pool);

    if (!region)
        return 0;
    *region = (struct tid_region){ .flow = flow,
                                   .transfer = transfer,
                                   .deadline = NEVER,
                                   .id = engine->next_region++,
                                   .offset = transfer->granted };
    if (hal->ops->region_open(hal, transfer_data(transfer, transfer->granted),
                              MIN(length, longest_region(flow)) / HAL_PAGE * HAL_PAGE,
                              &region->pages)) {
        if (announce_region(region)) {
            region->packets =
                packets_before(&region->pages, fragment_of(conn), region->pages.length);
            chain_append(&conn->regions, &region->link);
            list_append(&engine->regions[flow_lane(flow)], &region->on_rail);
            xfer_counters(conn)->windows_opened++;
            return region->pages.length;
        }
        hal->ops->region_close(hal, &region->pages);
    }
    pool_put(&engine->region_pool, region);
    xfer_counters(conn)->windows_refused++;
    return 0;
}

/* Packets may still be on their way to a region that is unfinished, or was asked for twice.  Arming
 * it again before the close keeps its pages out of the device's cache, so late packets cannot land
 * there. */
static void close_pages(struct tid_region *region, enum wire_outcome outcome)
{
    struct hal *hal = tid_hal(region->flow);

    if (region->round || outcome != OUTCOME_PLACED)
        hal->ops->region_rearm(hal, &region->pages);
    hal->ops->region_close(hal, &region->pages);
}

/* A region that is closed already takes the new outcome, unless it has failed. */
static void close_region(struct tid_region *region, enum wire_outcome outcome)
{
    if (!region->is_closed)
        close_pages(region, outcome);
    if (region->outcome != OUTCOME_FAILED)
        region->outcome = outcome;
    region->is_closed = true;
    region->deadline = NEVER;
    flow_conn_mark_ready(flow_conn_of(region->flow));
}

static void destroy_region(struct tid_region *region)
{
    struct xfer_conn *conn = conn_of_region(region);

    chain_remove(&conn->regions, &region->link);
    list_remove(&region->on_rail);
    pool_put(&xfer_engine_of(conn)->region_pool, region);
}

static void owe_resume(struct tid_region *region)
{
    region->owes_resume = true;
    flow_conn_mark_ready(flow_conn_of(region->flow));
}

/* Asks for the packets from the first that is missing, in a new round. */
static void nak_region(struct tid_region *region)
{
    if (region->round == MOST_ROUNDS) {
        close_region(region, OUTCOME_REVOKED);
        return;
    }
    region->round++;
    region->backoff = 0;
    owe_resume(region);
}

/* The same in a new generation, so that the device counts packets again. */
static void resync_region(struct tid_region *region)
{
    struct hal *hal = tid_hal(region->flow);

    hal->ops->region_rearm(hal, &region->pages);
    region->first = region->next;
    region->counts_in_software = false;
    xfer_counters(conn_of_region(region))->window_resyncs++;
    nak_region(region);
}

/* Takes over the device's count, but for the last packet: only its header shows it undamaged. */
static void read_progress(struct tid_region *region)
{
    struct hal *hal = tid_hal(region->flow);
    uint32_t placed = region->first + hal->ops->region_progress(hal, &region->pages);

    region->next = MAX(region->next, MIN(placed, region->packets - 1U));
}

/* Stores a packet that congestion turned into an eager one.  False if it is too short. */
static bool place_by_copy(struct tid_region *region, const struct hal_packet *packet)
{
    uint32_t fragment = fragment_of(conn_of_region(region));
    uint32_t start = packet_offset(&region->pages, fragment, region->next);
    uint32_t bytes = packet_offset(&region->pages, fragment, region->next + 1) - start;

    if (packet->length < bytes)
        return false;
    copy_long(transfer_data(region->transfer, region->offset + start), packet->payload, bytes);
    return true;
}

static bool is_stored(struct tid_region *region, const struct hal_packet *packet)
{
    return packet->status == HAL_RECEIVED ? place_by_copy(region, packet)
                                          : packet->status != HAL_PAYLOAD_LOST;
}

/* Only a packet of the current round draws a NAK: the gaps of earlier rounds have been reported
 * already. */
static void take_region_packet(struct tid_region *region, const struct hal_packet *packet,
                               uint32_t number)
{
    region->counts_in_software |= packet->status != HAL_PLACED;
    region->is_congested |= packet->congested;
    if (number > region->next)
        read_progress(region);
    if (packet->header->word[WORD_ROUND] == region->round)
        region->deadline = NEVER;
    if (number < region->next) {
        xfer_counters(conn_of_region(region))->duplicates++;
    } else if (number == region->next && is_stored(region, packet)) {
        if (++region->next == region->packets)
            close_region(region, OUTCOME_PLACED);
    } else if (packet->header->word[WORD_ROUND] == region->round) {
        nak_region(region);
    }
}

static void take_expected(struct tid_region *region, const struct hal_packet *packet)
{
    struct xfer_conn *conn = conn_of_region(region);
    uint32_t psn = header_psn(packet->header), number = region->first + (psn & SEQUENCE_MASK);

    if (packet->status == HAL_GENERATION_ERROR ||
        psn >> HEADER_SEQUENCE_BITS != region->pages.generation) {
        xfer_counters(conn)->stale_expected++;
        if (header_wants_ack(packet->header) && region->deadline != NEVER)
            owe_resume(region);
    } else if (number >= region->packets) {
        xfer_counters(conn)->strays++;
    } else if (packet->status == HAL_BAD_TID) {
        xfer_counters(conn)->bad_tids++;
        close_region(region, OUTCOME_FAILED);
    } else {
        take_region_packet(region, packet, number);
    }
}

/* A POLL means that the sender has sent all that it knows to be wanted, so the rest is lost. */
static void take_poll(struct tid_region *region, uint32_t round)
{
    read_progress(region);
    if (round != region->round)
        owe_resume(region);
    else if (region->counts_in_software)
        resync_region(region);
    else
        nak_region(region);
}

void region_receive(struct xfer_conn *conn, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;

    chain_for_each(at, &conn->regions) {
        struct tid_region *region = region_at(at);

        if (region->id != header->word[WORD_REGION] || region->is_closed)
            continue;
        if (header->opcode == OP_POLL)
            take_poll(region, header->word[WORD_ROUND]);
        else
            take_expected(region, packet);
        return;
    }
    xfer_counters(conn)->stale_expected += header->opcode == OP_EXPECTED;
}

void regions_restart_rail(struct xfer_engine *engine, unsigned rail)
{
    list_for_each(at, &engine->regions[rail]) {
        struct tid_region *region = container_of(at, struct tid_region, on_rail);

        if (region->is_closed) {
            close_region(region, OUTCOME_REVOKED);
        } else {
            region->next = 0;
            resync_region(region);
        }
    }
}

void regions_revoke_rail(struct xfer_engine *engine, unsigned rail)
{
    list_for_each(at, &engine->regions[rail])
        close_region(container_of(at, struct tid_region, on_rail), OUTCOME_REVOKED);
}

void regions_revoke(struct xfer_conn *conn)
{
    chain_for_each(at, &conn->regions) {
        if (!region_at(at)->is_closed)
            close_region(region_at(at), OUTCOME_REVOKED);
    }
}

void regions_revoke_displaced(struct xfer_conn *conn)
{
    chain_for_each(at, &conn->regions) {
        if (region_at(at)->flow->is_displaced)
            close_region(region_at(at), OUTCOME_REVOKED);
    }
}

static bool send_resume(struct tid_region *region)
{
    struct xfer_conn *conn = conn_of_region(region);
    struct hal_header header;

    flow_address(&conn->flow.flows[0], &header, OP_RESUME);
    header.word[WORD_REGION] = region->id;
    header.word[WORD_ROUND] = region->round;
    header.word[WORD_GENERATION] = region->pages.generation;
    header.word[WORD_FIRST] = region->first;
    header.word[WORD_NEXT] = region->next;
    if (!flow_send_header(&conn->flow.flows[0], &header))
        return false;
    xfer_counters(conn)->window_naks_sent++;
    region->owes_resume = false;
    region->deadline = FROM_NEXT_PASS;
    return true;
}

static bool finish_region(struct tid_region *region)
{
    struct xfer_conn *conn = conn_of_region(region);
    struct hal *hal = tid_hal(region->flow);
    struct transfer *transfer = region->transfer;
    uint32_t length = region->pages.length;
    enum wire_outcome outcome = region->outcome;

    if (outcome == OUTCOME_PLACED && !hal->ops->region_is_drained(hal, &region->pages))
        return false;
    struct send *send = flow_queue(&conn->flow.flows[0], OP_FINISH, 0);

    if (!send)
        return false;
    send->header.word[WORD_REGION] = region->id;
    send->header.word[WORD_OUTCOME] = outcome;
    send->header.word[WORD_REVOKED_ID] = transfer->id;
    xfer_counters(conn)->windows_revoked += outcome == OUTCOME_REVOKED;
    conn->flow.path.region_limit = congestion_region_limit(
        conn->flow.path.region_limit, regions_most(conn), region->is_congested);
    if (outcome == OUTCOME_PLACED)
        ptl_up_stored(transfer->msg, region->offset, length);
    destroy_region(region);
    rendezvous_end_region(conn, transfer, length, outcome);
    return true;
}

bool regions_push(struct xfer_conn *conn)
{
    bool finished = true;

    chain_for_each(at, &conn->regions) {
        struct tid_region *region = region_at(at);

        if (region->is_closed)
            finished &= finish_region(region);
        else if (region->owes_resume)
            finished &= send_resume(region);
    }
    return finished;
}

uint64_t regions_schedule(struct xfer_conn *conn)
{
    uint64_t due = NEVER;

    chain_for_each(at, &conn->regions) {
        struct tid_region *region = region_at(at);

        path_start_deadline(&conn->flow.path, &region->deadline, region->backoff);
        due = MIN(due, region->deadline);
    }
    return due;
}

void regions_expire(struct xfer_conn *conn)
{
    chain_for_each(at, &conn->regions) {
        struct tid_region *region = region_at(at);

        if (!path_deadline_has_passed(&conn->flow.path, region->deadline))
            continue;
        region->backoff += region->backoff < UINT8_MAX;
        region->deadline = FROM_NEXT_PASS;
        read_progress(region);
        owe_resume(region);
    }
}

void regions_drop(struct xfer_conn *conn)
{
    chain_for_each(at, &conn->regions) {
        close_region(region_at(at), OUTCOME_FAILED);
        destroy_region(region_at(at));
    }
}
