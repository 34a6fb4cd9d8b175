/* Messages whose envelopes have gone ahead, and whose payloads wait at their sender. */
#include "mq/throttle.h"

static struct request *request_numbered(const struct map *map, uint64_t number)
{
    uint64_t *found = map_find(map, number);

    return found ? container_of(found, struct request, number) : NULL;
}

bool buffered_keep(struct throttle *throttle, const struct request *send)
{
    struct peer *peer = throttle->peer;
    struct envelope envelope = ptl_envelope(&send->msg);
    uint64_t number = throttle->next_number++;
    struct request *copy = send_new_copy(
        peer, (struct envelope){ number, CONTROL_PAYLOAD, envelope.length }, send->msg.buffer);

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
    ptl_up_done(&copy->msg, STATUS_NO_MEMORY);
    return false;
}

void buffered_make_due(struct throttle *throttle, struct request *copy)
{
    map_remove(&throttle->buffered_by_number, &copy->number);
    list_move(&throttle->due, &copy->msg.link);
}

/* Returns its cost, or 0 if it is not here or costs more than @most. */
static uint64_t make_number_due(struct throttle *throttle, uint64_t number, uint64_t most)
{
    struct request *copy = request_numbered(&throttle->buffered_by_number, number);
    uint64_t cost = copy ? throttle_cost(copy->msg.length) : 0;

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
    uint32_t window = throttle->peer->host->quota_grant;
    uint64_t spent = make_number_due(throttle, number, UINT64_MAX), most = 4 * spent;

    for (uint64_t away = 1; spent && spent < window && away < window / throttle_cost(0); away++) {
        spent += make_number_due(throttle, number + away, most);
        spent += make_number_due(throttle, number - away, most);
    }
}

/* A request that takes a message's data, and is then freed. */
static struct request *begin_discarding(struct peer *peer, struct envelope control)
{
    struct request *sink = receive_new_control(peer, (struct envelope){ 0 });

    if (sink) {
        sink->msg.length = control.length;
        sink->mode = COMPLETION_SILENT;
    }
    return sink;
}

/* The end of a message cannot be refused, so its place in the map is made sure of now. */
struct request *buffered_begin_envelope(struct throttle *throttle, struct envelope control)
{
    if (control.high != CONTROL_ENVELOPE || control.length != sizeof(struct envelope) ||
        map_find(&throttle->awaited_by_number, control.low))
        return begin_discarding(throttle->peer, control);
    if (!map_reserve(&throttle->awaited_by_number))
        return NULL;
    throttle->is_receiving_envelope = true;
    return receive_new_control(throttle->peer, control);
}

void buffered_take_envelope(struct request *control)
{
    struct peer *peer = control->msg.peer;
    struct throttle *throttle = throttle_get(peer);
    struct envelope envelope;

    memcpy(&envelope, control->msg.buffer, sizeof(envelope));
    struct request *receive = receive_match_envelope(peer, envelope);
    struct request *request = receive ? receive : control;

    throttle->is_receiving_envelope = false;
    request->awaits_payload = true;
    request->number = control->msg.tag.low;
    map_add(&throttle->awaited_by_number, &request->number);
    if (receive) {
        mq_discard(control);
        buffered_want(receive);
    } else {
        receive_queue_envelope(control, envelope);
    }
}

void buffered_want(struct request *receive)
{
    struct throttle *throttle = throttle_get(receive->msg.peer);

    throttle->fetching++;
    throttle->peer->awaited++;
    list_append(&throttle->to_fetch, &receive->msg.link);
}

bool buffered_serve(struct throttle *throttle, unsigned *done)
{
    struct peer *peer = throttle->peer;

    for (; !list_is_empty(&throttle->to_fetch); ++*done) {
        if (peer->unwatched)
            peer->ops->watch(peer);
        if (!throttle_tell(peer, CONTROL_FETCH, request_at(throttle->to_fetch.next)->number))
            return false;
        list_detach(throttle->to_fetch.next);
    }
    return true;
}

static bool is_matched(const struct request *request)
{
    return request->state == REQUEST_MOVING && request->mode != COMPLETION_SILENT;
}

static void stop_awaiting(struct request *request)
{
    struct throttle *throttle = request->msg.peer->throttle;

    request->awaits_payload = false;
    map_remove(&throttle->awaited_by_number, &request->number);
    if (is_matched(request)) {
        throttle->fetching--;
        throttle->peer->awaited--;
        list_remove(&request->msg.link);
    }
}

void buffered_fail(struct request *request)
{
    stop_awaiting(request);
    ptl_up_done(&request->msg, STATUS_UNREACHABLE);
}

/* An endpoint that is closing has forgotten the envelope. */
struct request *buffered_begin_payload(struct throttle *throttle, struct envelope control)
{
    struct request *request = request_numbered(&throttle->awaited_by_number, control.low);

    if (!request || request->msg.length != control.length) {
        if (request)
            buffered_fail(request);
        return begin_discarding(throttle->peer, control);
    }
    if (!is_matched(request) && !receive_make_room(request))
        return NULL;
    stop_awaiting(request);
    return request;
}
