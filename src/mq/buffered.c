/* Messages whose envelopes have gone ahead, and whose payloads wait at their sender. */
#include "mq/throttle.h"

static struct psm2_mq_req *request_numbered(const struct map *map, uint64_t number)
{
    uint64_t *found = map_find(map, number);

    return found ? container_of(found, struct psm2_mq_req, number) : NULL;
}

bool buffered_keep(struct throttle *throttle, const struct psm2_mq_req *send)
{
    struct psm2_epaddr *peer = throttle->peer;
    struct envelope envelope = ptl_envelope(&send->msg);
    uint64_t number = throttle->next_number++;
    struct psm2_mq_req *copy = send_new_copy(
        peer, (struct envelope){ number, CONTROL_PAYLOAD, envelope.length }, send->msg.user.buf);

    if (!copy)
        return false;
    copy->number = number;
    if (map_add(&throttle->buffered_by_number, &copy->number)) {
        if (!send_unmatched(peer, (struct envelope){ number, CONTROL_ENVELOPE, sizeof(envelope) },
                            &envelope)) {
            list_append(&throttle->buffered, &copy->msg.link);
            return true;
        }
        map_remove(&throttle->buffered_by_number, &copy->number);
    }
    ptl_up_done(&copy->msg, PSM2_NO_MEMORY);
    return false;
}

void buffered_make_due(struct throttle *throttle, struct psm2_mq_req *copy)
{
    map_remove(&throttle->buffered_by_number, &copy->number);
    list_move(&throttle->due, &copy->msg.link);
}

/* Returns its cost, or 0 if it is not here or costs more than @most. */
static uint64_t make_number_due(struct throttle *throttle, uint64_t number, uint64_t most)
{
    struct psm2_mq_req *copy = request_numbered(&throttle->buffered_by_number, number);
    uint64_t cost = copy ? throttle_cost(copy->msg.user.send_msglen) : 0;

    if (!copy || cost > most)
        return 0;
    buffered_make_due(throttle, copy);
    return cost;
}

/* A window of its neighbours goes along, or a receiver that takes its messages one by one, in any
 * order, would wait for a round trip each time.  Much longer ones stay, so that picking the short
 * messages out of bulk data does not bring all of that. */
void buffered_take_fetch(struct throttle *throttle, uint64_t number)
{
    uint32_t window = throttle->peer->host->quota_window;
    uint64_t spent = make_number_due(throttle, number, UINT64_MAX), most = 4 * spent;

    for (uint64_t away = 1; spent && spent < window && away < window / throttle_cost(0); away++) {
        spent += make_number_due(throttle, number + away, most);
        spent += make_number_due(throttle, number - away, most);
    }
}

/* A request that takes a message's data, and is then freed. */
static struct psm2_mq_req *begin_discarding(struct psm2_epaddr *peer, struct envelope control)
{
    struct psm2_mq_req *sink = receive_new_control(peer, (struct envelope){ 0 });

    if (sink) {
        sink->msg.user.send_msglen = control.length;
        sink->audience = AUDIENCE_NOBODY;
    }
    return sink;
}

/* The end of a message cannot be refused, so its place in the map is made sure of now. */
struct psm2_mq_req *buffered_begin_envelope(struct throttle *throttle, struct envelope control)
{
    if (control.high != CONTROL_ENVELOPE || control.length != sizeof(struct envelope) ||
        map_find(&throttle->awaited_by_number, control.low))
        return begin_discarding(throttle->peer, control);
    if (!map_reserve(&throttle->awaited_by_number))
        return NULL;
    throttle->is_receiving_envelope = true;
    return receive_new_control(throttle->peer, control);
}

void buffered_take_envelope(struct psm2_mq_req *control)
{
    struct psm2_epaddr *peer = control->msg.user.peer;
    struct throttle *throttle = throttle_get(peer);
    struct envelope envelope;

    memcpy(&envelope, control->msg.user.buf, sizeof(envelope));
    struct psm2_mq_req *receive = receive_match_envelope(peer, envelope);
    struct psm2_mq_req *request = receive ? receive : control;

    throttle->is_receiving_envelope = false;
    request->awaits_payload = true;
    request->number = tag_low(&control->msg.user.tag);
    map_add(&throttle->awaited_by_number, &request->number);
    if (receive) {
        mq_discard(control);
        buffered_want(receive);
    } else {
        receive_queue_envelope(control, envelope);
    }
}

void buffered_want(struct psm2_mq_req *receive)
{
    struct throttle *throttle = throttle_get(receive->msg.user.peer);

    throttle->fetching++;
    throttle->peer->awaited++;
    list_append(&throttle->to_fetch, &receive->msg.link);
}

bool buffered_serve(struct throttle *throttle, unsigned *done)
{
    struct psm2_epaddr *peer = throttle->peer;

    for (; !list_is_empty(&throttle->to_fetch); ++*done) {
        if (peer->unwatched)
            peer->ops->watch(peer);
        if (!throttle_tell(peer, CONTROL_FETCH, request_at(throttle->to_fetch.next)->number))
            return false;
        list_detach(throttle->to_fetch.next);
    }
    return true;
}

static bool is_matched(const struct psm2_mq_req *request)
{
    return request->state == REQUEST_MOVING && request->audience != AUDIENCE_NOBODY;
}

static void stop_awaiting(struct psm2_mq_req *request)
{
    struct throttle *throttle = request->msg.user.peer->throttle;

    request->awaits_payload = false;
    map_remove(&throttle->awaited_by_number, &request->number);
    if (is_matched(request)) {
        throttle->fetching--;
        throttle->peer->awaited--;
        list_remove(&request->msg.link);
    }
}

void buffered_fail(struct psm2_mq_req *request)
{
    stop_awaiting(request);
    ptl_up_done(&request->msg, PSM2_EPID_UNREACHABLE);
}

/* An endpoint that is closing has forgotten the envelope. */
struct psm2_mq_req *buffered_begin_payload(struct throttle *throttle, struct envelope control)
{
    struct psm2_mq_req *request = request_numbered(&throttle->awaited_by_number, control.low);

    if (!request || request->msg.user.send_msglen != control.length) {
        if (request)
            buffered_fail(request);
        return begin_discarding(throttle->peer, control);
    }
    if (!is_matched(request) && !receive_make_room(request))
        return NULL;
    stop_awaiting(request);
    return request;
}
