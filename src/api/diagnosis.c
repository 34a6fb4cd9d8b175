#include "api/delivery.h"
#include "api/library.h"
#include "base/timer.h"

#include <inttypes.h>
#include <stdio.h>

enum { NEAREST = 3, MOST_SCANNED = 100000, TEXT_MAX = 640 };

#define TAG_FORMAT "%08" PRIx32 ".%08" PRIx32 ".%08" PRIx32
#define TAG_WORDS(tag) (tag).tag0, (tag).tag1, (tag).tag2

static const char *const transport_names[PTL_KINDS] = { "self", "shm", "network" };

static const char *name_of(const struct psm2_epaddr *peer, char text[PEER_NAME_MAX])
{
    if (!peer)
        return "anyone";
    const char *label = peer->label;

    return label && load_relaxed(&peer->rank) == RANK_UNKNOWN ? label : library_name_of(peer, text);
}

static void report_link(const struct psm2_epaddr *peer)
{
    char name[PEER_NAME_MAX], state[TEXT_MAX] = "it is not connected";

    if (peer->ops->describe)
        peer->ops->describe(peer, state, sizeof(state));
    log_warning("  %s, by %s: %s%s", name_of(peer, name), transport_names[peer->kind], state,
                mq_describe_flow_control(peer));
}

static bool is_in_trouble(const struct psm2_epaddr *peer)
{
    return peer->state != PEER_UP || peer_is_owed(peer, OWED_SENDS);
}

/* For a receive from anyone: a few peers, those first that are gone or have not taken our sends. */
static void report_some_links(const struct ptl_host *host)
{
    unsigned reported = 0;

    for (int troubled = true; troubled >= false; troubled--) {
        const struct psm2_epaddr *peer;

        for (uint32_t cursor = 0; reported < NEAREST && (peer = peer_next(host, &cursor));) {
            if (peer->epid != host->epid && is_in_trouble(peer) == troubled) {
                report_link(peer);
                reported++;
            }
        }
    }
}

/* The selected bits in which the tags differ, and one more for another source. */
static unsigned distance(const struct psm2_mq_req_user *receive,
                         const struct psm2_mq_req_user *message)
{
    unsigned bits = receive->peer && receive->peer != message->peer;

    for (unsigned i = 0; i < 3; i++)
        bits += __builtin_popcount((receive->tag.tag[i] ^ message->tag.tag[i]) &
                                   receive->tagsel.tag[i]);
    return bits;
}

struct nearest {
    const struct psm2_mq_req_user *receive;
    const struct psm2_mq_req_user *messages[NEAREST + 1]; /* nearest first; the last is scratch */
    unsigned scanned;
};

static void find_nearest(struct nearest *nearest, struct list *queue)
{
    for (struct list *at = queue->next; at != queue && nearest->scanned < MOST_SCANNED;
         at = at->next) {
        const struct psm2_mq_req_user *message = &ptl_msg_of(at)->user;
        unsigned place = MIN(nearest->scanned, NEAREST), away = distance(nearest->receive, message);

        for (; place && away < distance(nearest->receive, nearest->messages[place - 1]); place--)
            nearest->messages[place] = nearest->messages[place - 1];
        nearest->messages[place] = message;
        nearest->scanned++;
    }
}

static void report_unmatched(struct psm2_mq *mq, const struct psm2_mq_req_user *receive)
{
    struct nearest nearest = { .receive = receive };
    char name[PEER_NAME_MAX];

    find_nearest(&nearest, &mq->unexpected.indexed);
    find_nearest(&nearest, &mq->unexpected.fresh);
    if (!nearest.scanned)
        log_warning("  no message is waiting unmatched");
    for (unsigned i = 0; i < MIN(nearest.scanned, NEAREST); i++) {
        const struct psm2_mq_req_user *message = nearest.messages[i];

        log_warning("  unmatched: tag " TAG_FORMAT ", %" PRIu32 " bytes, from %s",
                    TAG_WORDS(message->tag), message->send_msglen, name_of(message->peer, name));
    }
}

static void report_wait(const struct psm2_mq_req *request, uint64_t seconds)
{
    const struct ptl_msg *msg = &request->msg;
    const struct psm2_mq_req_user *user = &msg->user;
    char name[PEER_NAME_MAX];

    if (request->state == REQUEST_POSTED)
        log_warning("waiting for %" PRIu64 " s to receive tag " TAG_FORMAT ", selector " TAG_FORMAT
                    ", from %s",
                    seconds, TAG_WORDS(user->tag), TAG_WORDS(user->tagsel),
                    name_of(user->peer, name));
    else
        log_warning(
            "waiting for %" PRIu64 " s to %s tag " TAG_FORMAT " %s %s: %" PRIu32 " of %" PRIu32
            " bytes moved%s",
            seconds, msg->is_send ? "send" : "receive", TAG_WORDS(user->tag),
            msg->is_send ? "to" : "from", name_of(user->peer, name), msg->moved, user->send_msglen,
            msg->is_send && msg->is_rendezvous && !msg->moved ? "; it needs a matching receive"
                                                              : "");
    if (user->peer)
        report_link(user->peer);
    else
        report_some_links(&request->mq->host);
    if (request->state == REQUEST_POSTED)
        report_unmatched(request->mq, user);
}

/* For a caller who polls: a rendezvous in motion, or else the oldest receive; or NULL. */
static struct psm2_mq_req *likeliest_awaited(struct psm2_mq *mq)
{
    const struct ids *transfers = &mq->host.transfers;
    struct list *posted =
        list_is_empty(&mq->posted.indexed) ? &mq->posted.fresh : &mq->posted.indexed;

    for (uint32_t slot = 0; transfers->count && slot < transfers->size; slot++) {
        if (transfers->slots[slot])
            return request_of(container_of(transfers->slots[slot], struct ptl_msg, id));
    }
    return list_is_empty(posted) ? NULL : request_at(posted->next);
}

void diagnose_wait(struct psm2_ep *ep, uint64_t now)
{
    struct vigil *vigil = &ep->vigil;
    struct psm2_mq_req *request = vigil->awaited;
    uint64_t traffic = 0;

    for (unsigned kind = 0; kind < PTL_KINDS; kind++)
        traffic += ep->mq.sent[kind].messages + ep->mq.received[kind].messages;
    if (!request && traffic == vigil->traffic && !ep->caller_is_away)
        request = likeliest_awaited(&ep->mq);
    vigil->traffic = traffic;
    if (request && request->state != REQUEST_POSTED && request->state != REQUEST_MOVING)
        request = NULL;
    if (!request || request != vigil->suspect || !request->is_suspect) {
        vigil->suspect = request;
        vigil->since = now;
        vigil->report_at = now + ep->config.stuck_s * SECOND;
        if (request)
            request->is_suspect = true;
    } else if (now >= vigil->report_at) {
        report_wait(request, (now - vigil->since) / SECOND);
        vigil->report_at = now + (now - vigil->since);
    }
}

static void report_engine(const struct psm2_ep *ep)
{
    const struct ips_counters *counters = ips_counters(ep->ips);

#define FORMAT(name) " " #name "=%" PRIu64
#define VALUE(name) , counters->name
    log_warning("  %s:" IPS_COUNTERS(FORMAT), ep->rails[0]->description IPS_COUNTERS(VALUE));
#undef FORMAT
#undef VALUE
}

void diagnose_counters(struct psm2_ep *ep)
{
    const struct psm2_mq *mq = &ep->mq;
    psm2_mq_stats_t stats;
    char name[EPID_TEXT_MAX];

    mq_get_stats(mq, &stats);
    log_warning("counters of %s: peers=%" PRIu32 " rendezvous_sent=%" PRIu64 " unexpected=%" PRIu64
                " unexpected_bytes=%" PRIu64,
                epid_describe(mq->host.epid, name), mq->host.peers.count, stats.tx_rndv_num,
                stats.rx_sys_num, stats.rx_sys_bytes);
    for (unsigned kind = 0; kind < PTL_KINDS; kind++)
        log_warning("  %s: sent=%" PRIu64 " sent_bytes=%" PRIu64 " received=%" PRIu64
                    " received_bytes=%" PRIu64 " active_sent=%" PRIu64
                    " active_sent_bytes=%" PRIu64,
                    transport_names[kind], mq->sent[kind].messages, mq->sent[kind].bytes,
                    mq->received[kind].messages, mq->received[kind].bytes,
                    mq->sent_active[kind].messages, mq->sent_active[kind].bytes);
    if (ep->ips)
        report_engine(ep);
}
