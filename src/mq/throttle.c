/* The life of a throttle, and of the payloads that it awaits. */
#include "mq/parts.h"

#include <stdlib.h>

struct throttle *throttle_get(struct peer *peer)
{
    struct throttle *throttle = peer->throttle;

    if (!throttle) {
        throttle = peer->throttle = malloc(sizeof(*throttle));
        if (!throttle)
            return NULL;
        *throttle = (struct throttle){ .peer = peer };
        list_init(&throttle->busy);
        list_init(&throttle->held);
        list_init(&throttle->buffered);
        list_init(&throttle->due);
        list_init(&throttle->to_fetch);
    }
    if (list_is_empty(&throttle->busy))
        list_append(&mq_of(peer)->throttles, &throttle->busy);
    mq_of(peer)->has_work = true;
    return throttle;
}

void throttle_destroy(struct throttle *throttle)
{
    throttle->peer->throttle = NULL;
    list_remove(&throttle->busy);
    map_fini(&throttle->buffered_by_number);
    map_fini(&throttle->awaited_by_number);
    free(throttle);
}

void payload_stop_awaiting(struct request *request)
{
    struct throttle *throttle = request->msg.peer->throttle;

    request->awaits_payload = false;
    map_remove(&throttle->awaited_by_number, &request->number);
    if (request_is_matched(request)) {
        throttle->fetching--;
        throttle->peer->awaited--;
        list_remove(&request->msg.link);
    }
}

void payload_fail(struct request *request)
{
    payload_stop_awaiting(request);
    receive_finish(request, STATUS_UNREACHABLE);
}
