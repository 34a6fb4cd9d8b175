/* Messages whose envelopes have gone ahead, and whose payloads wait at their sender. */
#include "mq/parts.h"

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
    struct request *copy = send_new_copy(peer, (struct envelope){ number, 0, envelope.length },
                                         send->msg.buffer, KIND_PAYLOAD);

    if (!copy)
        return false;
    copy->number = number;
    if (map_add(&throttle->buffered_by_number, &copy->number)) {
        struct envelope control = { number, CONTROL_ENVELOPE | send->msg.kind << CONTROL_KIND_SHIFT,
                                    sizeof(envelope) };

        if (!send_unmatched(peer, control, &envelope, KIND_CONTROL)) {
            list_append(&throttle->buffered, &copy->msg.link);
            return true;
        }
        map_remove(&throttle->buffered_by_number, &copy->number);
    }
    send_finish(copy, STATUS_NO_MEMORY);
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

/* A grant's worth of its neighbours goes along, or a receiver that takes its messages one by one,
 * in any order, would wait for a round trip each time.  Much longer ones stay, so that picking the
 * short messages out of bulk data does not bring all of that. */
void buffered_take_fetch(struct throttle *throttle, uint64_t number)
{
    uint32_t grant_size = throttle->peer->host->quota_grant;
    uint64_t spent = make_number_due(throttle, number, UINT64_MAX), most = 4 * spent;

    for (uint64_t away = 1; spent && spent < grant_size && away < grant_size / throttle_cost(0);
         away++) {
        spent += make_number_due(throttle, number + away, most);
        spent += make_number_due(throttle, number - away, most);
    }
}

/* buffered_take_envelope() cannot refuse the message, so its place in the map is reserved now. */
struct request *buffered_begin_envelope(struct throttle *throttle, struct envelope control)
{
    if ((uint8_t)control.high != CONTROL_ENVELOPE ||
        !kind_is_matched(control.high >> CONTROL_KIND_SHIFT) ||
        control.length != sizeof(struct envelope) ||
        map_find(&throttle->awaited_by_number, control.low))
        return message_create_sink(throttle->peer, control.length);
    if (!map_reserve(&throttle->awaited_by_number))
        return NULL;
    throttle->is_receiving_envelope = true;
    return message_create_control(throttle->peer, control);
}

NOINLINE void buffered_take_envelope(struct request *control)
{
    struct peer *peer = control->msg.peer;
    struct throttle *throttle = throttle_get(peer);
    enum message_kind kind = control->msg.tag.high >> CONTROL_KIND_SHIFT;
    struct envelope envelope;

    control->msg.moved = 0;
    memcpy(&envelope, control->msg.buffer, sizeof(envelope));
    struct request *receive = message_match(peer, envelope, kind, envelope.length);
    struct request *request = receive ? receive : control;

    if (receive && receive->stage)
        message_stage_eager(receive);
    throttle->is_receiving_envelope = false;
    request->awaits_payload = true;
    request->number = control->msg.tag.low;
    map_add(&throttle->awaited_by_number, &request->number);
    if (receive) {
        mq_discard(control);
        buffered_want(receive);
    } else {
        message_queue_envelope(control, envelope, kind);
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
        if (!send_control(peer, CONTROL_FETCH, request_at(throttle->to_fetch.next)->number))
            return false;
        list_detach(throttle->to_fetch.next);
    }
    return true;
}

/* The payload is dropped if its envelope is unknown, as it is once the endpoint is closing. */
struct request *buffered_begin_payload(struct throttle *throttle, struct envelope payload)
{
    struct request *request = request_numbered(&throttle->awaited_by_number, payload.low);

    if (!request || request->msg.length != payload.length) {
        if (request)
            payload_fail(request);
        return message_create_sink(throttle->peer, payload.length);
    }
    if (!request_is_matched(request) && !message_make_room(request))
        return NULL;
    payload_stop_awaiting(request);
    return request;
}
