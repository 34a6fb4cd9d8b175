#include "core/snapshot.h"

#include "core/census.h"
#include "core/names.h"
#include "mq/throttle.h"
#include "network/network.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { SHOWN = 8, MOST_SLOTS_SCANNED = 256 * KIB, LINK_TEXT_MAX = 640 };

struct report {
    char *text;
    size_t length;
};

/* The limits on what is shown keep a report well within its room. */
static PRINTF_LIKE(2, 3) void put(struct report *report, const char *format, ...)
{
    size_t room = INQUIRY_REPORT_MAX - report->length;
    va_list args;

    va_start(args, format);
    size_t wanted = vsnprintf(report->text + report->length, room, format, args);

    va_end(args);
    report->length += MIN(wanted, room - 1);
}

static void put_kind(struct report *report, const char *kind)
{
    put(report, "%s%s", report->length ? "\n" : "", kind);
}

static void put_number(struct report *report, const char *key, uint64_t number)
{
    put(report, "\t%s:%" PRIu64, key, number);
}

/* Replaces control characters, since a user's label may hold a tab or a newline. */
static void put_text(struct report *report, const char *key, const char *text)
{
    size_t start = report->length + 1;

    put(report, "\t%s=%s", key, text);
    for (size_t i = start; i < report->length; i++) {
        if ((unsigned char)report->text[i] < ' ')
            report->text[i] = ' ';
    }
}

static void put_tag(struct report *report, const char *key, const struct tag *tag)
{
    put(report, "\t%s=" TAG_FORMAT, key, TAG_WORDS(*tag));
}

static void put_place(struct report *report, epid_t epid, uint32_t rank)
{
    char address[EPID_TEXT_MAX];

    put_text(report, "address", epid_describe(epid, address));
    put(report, "\tepid=%#" PRIx64, epid);
    if (rank != RANK_UNKNOWN)
        put_number(report, "rank", rank);
}

static void put_request(struct report *report, const char *kind, const struct request *request)
{
    const struct ptl_msg *msg = &request->msg;
    char name[PEER_NAME_MAX];

    put_kind(report, kind);
    put_text(report, "operation", request->msg.is_send ? "send" : "receive");
    put_tag(report, "tag", &msg->tag);
    put_text(report, "peer", msg->peer ? peer_name(msg->peer, name) : "anyone");
    if (msg->peer && load_relaxed(&msg->peer->rank) != RANK_UNKNOWN)
        put_number(report, "rank", load_relaxed(&msg->peer->rank));
    if (request->state == REQUEST_POSTED)
        put_tag(report, "selector", &msg->selector);
    put_number(report, "bytes",
               request->state == REQUEST_POSTED ? request_capacity(request)
                                                : request_length(request));
    if (request->state == REQUEST_MOVING)
        put_number(report, "moved", request_moved(request));
}

/* Shows up to @most of @queue, and returns how many more may be shown. */
static unsigned put_queue(struct report *report, const char *kind, struct list *queue,
                          unsigned most)
{
    for (struct list *at = queue->next; most && at != queue; at = at->next, most--)
        put_request(report, kind, request_at(at));
    return most;
}

static void put_blocking_call(struct report *report, const struct request *awaited)
{
    if (awaited && (awaited->state == REQUEST_POSTED || awaited->state == REQUEST_MOVING))
        put_request(report, "blocked_on", awaited);
}

/* The slots are drawn at random, so any stretch of them is a fair sample. */
static void put_transfers(struct report *report, const struct ids *transfers)
{
    unsigned most = MIN(transfers->count, SHOWN);

    for (uint32_t slot = 0; most && slot < MIN(transfers->size, MOST_SLOTS_SCANNED); slot++) {
        if (transfers->slots[slot]) {
            put_request(report, "transfers",
                        request_of(transfer_of_id(transfers->slots[slot])->msg));
            most--;
        }
    }
}

static void put_link(struct report *report, const struct peer *peer)
{
    char text[LINK_TEXT_MAX] = "";

    if (peer->ops->describe)
        peer->ops->describe(peer, text, sizeof(text));
    else if (peer->state == PEER_DOWN)
        snprintf(text, sizeof(text), "%s", status_text(peer->error));
    if (*text) {
        put_text(report, "link", text);
        put(report, "%s", mq_describe_flow_control(peer));
    }
}

static void put_peer(struct report *report, const struct peer *peer)
{
    static const char *const states[] = {
        [PEER_IDLE] = "connecting",
        [PEER_CONNECTING] = "connecting",
        [PEER_UP] = "up",
        [PEER_DOWN] = "down",
    };
    bool has_path = peer->session || peer->state == PEER_CONNECTING;
    char name[PEER_NAME_MAX];

    put_kind(report, "peers");
    put_text(report, "name", peer_name(peer, name));
    put_place(report, peer->epid, load_relaxed(&peer->rank));
    put_text(report, "state", states[peer->state]);
    put_text(report, "path", has_path ? ptl_names[peer->kind] : "none");
    put_number(report, "awaited", peer->awaited);
    put_number(report, "sends", peer->sends);
    put_number(report, "buffered_sends", peer->copies);
    put_number(report, "unexpected", peer->unexpected);
    put_link(report, peer);
}

static void put_notable_peers(struct report *report, const struct ptl_host *host,
                              const struct census *census)
{
    unsigned most_held = SHOWN;

    for (unsigned i = 0; i < census->notable_count; i++) {
        const struct peer *peer = peer_find(host, census->notable[i].epid);

        if (peer)
            put_peer(report, peer);
        if (peer && peer->throttle)
            most_held = put_queue(report, "held_sends", &peer->throttle->held, most_held);
    }
}

static void put_counts(struct report *report, const struct mq *mq, const struct census *census)
{
    put_kind(report, "counts");
    put_number(report, "receives", census->receives);
    put_number(report, "sends", census->sends);
    put_number(report, "held_sends", mq->held_sends);
    put_number(report, "buffered_sends", census->buffered_sends);
    put_number(report, "transfers", mq->host.transfers.count);
    put_number(report, "unexpected", census->unexpected);
    put_number(report, "unexpected_bytes", mq->unexpected_bytes);
    put_number(report, "peers", mq->host.peers.count);
    put_number(report, "peers_down", census->peers_down);
}

static void put_path(struct report *report, const struct mq *mq, const struct census *census,
                     enum ptl_kind kind)
{
    put_kind(report, "paths");
    put_text(report, "name", ptl_names[kind]);
    put_number(report, "peers", census->peers_up[kind]);
    put_number(report, "sent", mq->sent[kind].messages);
    put_number(report, "sent_bytes", mq->sent[kind].bytes);
    put_number(report, "received", mq->received[kind].messages);
    put_number(report, "received_bytes", mq->received[kind].bytes);
    put_number(report, "active_sent", mq->sent_active[kind].messages);
    put_number(report, "active_sent_bytes", mq->sent_active[kind].bytes);
}

static void put_counter(void *report, const char *name, uint64_t count)
{
    put_number(report, name, count);
}

static void put_network(struct report *report, const struct transport *network)
{
    for (unsigned rail = 0; rail < TRANSPORT_MAX_DEVICES && network->devices[rail]; rail++) {
        put_kind(report, "rails");
        put_text(report, "description", network->devices[rail]);
    }
    put_kind(report, "counters");
    network_visit_counters(network, put_counter, report);
}

static void put_endpoint(struct report *report, struct endpoint *ep, const struct census *census)
{
    struct mq *mq = &ep->mq;

    put_kind(report, "endpoint");
    put_text(report, "version", ANYPSM_VERSION);
    put_place(report, mq->host.epid, mq->host.rank);
    put_counts(report, mq, census);
    put_blocking_call(report, ep->watchdog.awaited);
    for (unsigned kind = 0, most = SHOWN; kind < MATCHED_KINDS; kind++) {
        most = put_queue(report, "receives", &mq->posted[kind].indexed, most);
        most = put_queue(report, "receives", &mq->posted[kind].fresh, most);
    }
    for (unsigned kind = 0, most = SHOWN; kind < MATCHED_KINDS; kind++) {
        most = put_queue(report, "unexpected", &mq->unexpected[kind].indexed, most);
        most = put_queue(report, "unexpected", &mq->unexpected[kind].fresh, most);
    }
    put_transfers(report, &mq->host.transfers);
    put_notable_peers(report, &mq->host, census);
    for (unsigned kind = 0; kind < PTL_KINDS; kind++) {
        if (ep->transports[kind])
            put_path(report, mq, census, kind);
    }
    if (ep->transports[PTL_IPS])
        put_network(report, ep->transports[PTL_IPS]);
    put_kind(report, INQUIRY_END);
}

char *snapshot_take(struct endpoint *ep)
{
    struct report report = { .text = malloc(INQUIRY_REPORT_MAX) };
    struct census census;

    if (!report.text)
        return NULL;
    lock_visit(&ep->lock);
    census_take(ep, &census);
    put_endpoint(&report, ep, &census);
    lock_release(&ep->lock);
    return report.text;
}
