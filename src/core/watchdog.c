#include "core/watchdog.h"

#include "core/endpoint.h"
#include "core/names.h"

#include <inttypes.h>
#include <stdio.h>

enum { NEAREST = 3, MOST_SCANNED = 100000, TEXT_MAX = 640 };

static const char *label_or_name(const struct peer *peer, char text[PEER_NAME_MAX])
{
    if (!peer)
        return "anyone";
    const char *label = peer->label;

    return label && load_relaxed(&peer->rank) == RANK_UNKNOWN ? label : peer_name(peer, text);
}

static void report_link(const struct peer *peer)
{
    char name[PEER_NAME_MAX], state[TEXT_MAX] = "it is not connected";

    if (peer->ops->describe)
        peer->ops->describe(peer, state, sizeof(state));
    log_warning("  %s, by %s: %s%s", label_or_name(peer, name), ptl_names[peer->kind], state,
                mq_describe_flow_control(peer));
}

static bool is_in_trouble(const struct peer *peer)
{
    return peer->state != PEER_UP || mq_owes(peer, OWED_SENDS);
}

/* For a receive from anyone: a few peers, those first that are gone or have not taken our sends. */
static void report_some_links(const struct ptl_host *host)
{
    unsigned reported = 0;

    for (int troubled = true; troubled >= false; troubled--) {
        const struct peer *peer;

        for (uint32_t cursor = 0; reported < NEAREST && (peer = peer_next(host, &cursor));) {
            if (peer->epid != host->epid && is_in_trouble(peer) == troubled) {
                report_link(peer);
                reported++;
            }
        }
    }
}

/* The selected bits in which the tags differ, and one more for another source. */
static unsigned match_distance(const struct ptl_msg *receive, const struct ptl_msg *message)
{
    return (receive->peer && receive->peer != message->peer) +
           __builtin_popcountll((receive->tag.low ^ message->tag.low) & receive->selector.low) +
           __builtin_popcount((receive->tag.high ^ message->tag.high) & receive->selector.high);
}

struct nearest {
    const struct ptl_msg *receive;
    const struct ptl_msg *messages[NEAREST + 1]; /* nearest first; the last is scratch */
    unsigned scanned;
};

static void find_nearest(struct nearest *nearest, struct list *queue)
{
    for (struct list *at = queue->next; at != queue && nearest->scanned < MOST_SCANNED;
         at = at->next) {
        const struct ptl_msg *message = ptl_msg_of(at);
        unsigned place = MIN(nearest->scanned, NEAREST),
                 away = match_distance(nearest->receive, message);

        for (; place && away < match_distance(nearest->receive, nearest->messages[place - 1]);
             place--)
            nearest->messages[place] = nearest->messages[place - 1];
        nearest->messages[place] = message;
        nearest->scanned++;
    }
}

static void report_unmatched(struct mq *mq, const struct ptl_msg *receive)
{
    struct nearest nearest = { .receive = receive };
    char name[PEER_NAME_MAX];

    find_nearest(&nearest, &mq->unexpected[receive->kind].indexed);
    find_nearest(&nearest, &mq->unexpected[receive->kind].fresh);
    if (!nearest.scanned)
        log_warning("  no message is waiting unmatched");
    for (unsigned i = 0; i < MIN(nearest.scanned, NEAREST); i++) {
        const struct ptl_msg *message = nearest.messages[i];

        log_warning("  unmatched: tag " TAG_FORMAT ", %" PRIu32 " bytes, from %s",
                    TAG_WORDS(message->tag), message->length, label_or_name(message->peer, name));
    }
}

static void report_wait(const struct request *request, uint64_t seconds)
{
    const struct ptl_msg *msg = &request->msg;
    char name[PEER_NAME_MAX];

    if (request->state == REQUEST_POSTED)
        log_warning("waiting for %" PRIu64 " s to receive tag " TAG_FORMAT ", selector " TAG_FORMAT
                    ", from %s",
                    seconds, TAG_WORDS(msg->tag), TAG_WORDS(msg->selector),
                    label_or_name(msg->peer, name));
    else
        log_warning("waiting for %" PRIu64 " s to %s tag " TAG_FORMAT " %s %s: %" PRIu64
                    " of %" PRIu64 " bytes moved%s",
                    seconds, msg->is_send ? "send" : "receive", TAG_WORDS(msg->tag),
                    msg->is_send ? "to" : "from", label_or_name(msg->peer, name),
                    request_moved(request), request_length(request),
                    msg->is_send && msg->transfer && msg->transfer->id && !msg->transfer->moved
                        ? "; it needs a matching receive"
                        : "");
    if (msg->peer)
        report_link(msg->peer);
    else
        report_some_links(&request->mq->host);
    if (request->state == REQUEST_POSTED)
        report_unmatched(request->mq, msg);
}

/* For a caller who polls: a rendezvous in motion, or else the oldest receive; or NULL. */
static struct request *likeliest_awaited(struct mq *mq)
{
    const struct ids *transfers = &mq->host.transfers;

    for (uint32_t slot = 0; transfers->count && slot < transfers->size; slot++) {
        if (transfers->slots[slot])
            return request_of(transfer_of_id(transfers->slots[slot])->msg);
    }
    for (struct receive_queue *posted = mq->posted; posted < mq->posted + MATCHED_KINDS; posted++) {
        if (!list_is_empty(&posted->indexed))
            return request_at(posted->indexed.next);
        if (!list_is_empty(&posted->fresh))
            return request_at(posted->fresh.next);
    }
    return NULL;
}

void watchdog_check(struct endpoint *ep, uint64_t now)
{
    struct watchdog *watchdog = &ep->watchdog;
    struct request *request = watchdog->awaited;
    uint64_t traffic = 0;

    for (unsigned kind = 0; kind < PTL_KINDS; kind++)
        traffic += ep->mq.sent[kind].messages + ep->mq.received[kind].messages;
    if (!request && traffic == watchdog->traffic && !ep->caller_is_away)
        request = likeliest_awaited(&ep->mq);
    watchdog->traffic = traffic;
    if (request && request->state != REQUEST_POSTED && request->state != REQUEST_MOVING)
        request = NULL;
    if (!request || request != watchdog->suspect || !request->is_suspect) {
        watchdog->suspect = request;
        watchdog->since = now;
        watchdog->report_at = now + ep->config.stuck_s * SECOND;
        if (request)
            request->is_suspect = true;
    } else if (now >= watchdog->report_at) {
        report_wait(request, (now - watchdog->since) / SECOND);
        watchdog->report_at = now + (now - watchdog->since);
    }
}
