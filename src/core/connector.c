#include "core/connector.h"

#include "base/system.h"
#include "core/names.h"
#include "core/trouble.h"

#include <stdlib.h>

enum { MOST_HANDSHAKES = 256 };

#define WAIT_FOR_A_FORMER_PEER SECOND
#define SILENCE_TO_REPORT (3 * SECOND)
#define RETRY_INTERVAL MILLISECOND

struct connect *connector_create(struct endpoint *ep, size_t count, uint64_t deadline)
{
    struct connect *connect = calloc(1, sizeof(*connect) + count * sizeof(connect->targets[0]));

    if (!connect)
        return NULL;
    connect->ep = ep;
    connect->count = count;
    connect->start = clock_now();
    connect->deadline = deadline;
    connect->report_at = connect->start + SILENCE_TO_REPORT;
    return connect;
}

void connector_start(struct connect *connect)
{
    for (size_t i = 0; i < connect->count; i++) {
        struct connect_target *target = &connect->targets[i];
        struct peer *peer =
            target->is_wanted ? peer_get(&connect->ep->mq.host, target->epid) : NULL;

        if (peer && !peer->connects++ && peer->state == PEER_DOWN)
            peer_set_idle(peer);
        target->peer = peer;
        target->session = peer ? peer->session : 0;
    }
}

static enum status start_handshake(const struct connect *connect, struct peer *peer,
                                   struct failure *why)
{
    struct endpoint *ep = connect->ep;

    if (epid_kind(peer->epid) == EPID_INVALID)
        return fail(why, STATUS_UNREACHABLE, "that is no epid of this library");
    ep_for_each_transport(transport, ep, connect) {
        enum status error = transport->ops->connect(transport, peer, &connect->contact, why);

        if (error != STATUS_UNKNOWN_PEER)
            return error;
        if (peer->session && transport == transport_of(peer))
            return fail(why, STATUS_UNREACHABLE, "it is gone");
    }
    return fail(why, STATUS_UNREACHABLE, "%s, and %s has no network or no hfi in PSM2_DEVICES",
                ep->transports[PTL_SHM] ? "it is gone or on another host" : "shm is not enabled",
                ep->transports[PTL_IPS] ? "it" : "this endpoint");
}

/* A peer may connect, send and close before the user gets round to connecting to it.  Its address
 * is handed out all the same, so that what it sent can be received. */
static bool counts_as_connected(const struct peer *peer)
{
    return peer->state == PEER_UP || (peer->session && !peer->was_named);
}

static bool has_closed_port(const struct peer *peer)
{
    return trouble_classify_silence(peer) == SILENCE_CLOSED_PORT;
}

/* A peer that has come and gone may only have broken the link.  So a connect to it is tried, but
 * only briefly. */
static bool is_settled(const struct connect *connect, const struct peer *peer)
{
    return !peer || peer->state == PEER_UP || peer->state == PEER_DOWN ||
           (counts_as_connected(peer) &&
            (clock_now() - connect->start > WAIT_FOR_A_FORMER_PEER || has_closed_port(peer)));
}

static void start_idle_peers(struct connect *connect)
{
    for (size_t i = connect->settled, in_flight = 0;
         i < connect->count && in_flight < MOST_HANDSHAKES; i++) {
        struct peer *peer = connect->targets[i].peer;
        struct failure why;

        if (is_settled(connect, peer))
            continue;
        enum status error =
            peer->state == PEER_IDLE ? start_handshake(connect, peer, &why) : STATUS_OK;

        if (error)
            peer_set_down(peer, error);
        if (error && !connect->explained) {
            connect->explained = peer->epid;
            connect->failure = why;
        }
        in_flight += !is_settled(connect, peer);
    }
}

static bool skip_settled(struct connect *connect)
{
    size_t before = connect->settled;

    while (connect->settled < connect->count &&
           is_settled(connect, connect->targets[connect->settled].peer))
        connect->settled++;
    return connect->settled != before;
}

/* The report names a peer whose silence has a known cause, if there is one. */
static void report_silent_peers(const struct connect *connect, uint64_t now)
{
    const struct peer *named = connect->targets[connect->settled].peer;
    int silent = 0;

    for (size_t i = connect->settled; i < connect->count; i++) {
        const struct peer *peer = connect->targets[i].peer;

        if (is_settled(connect, peer))
            continue;
        silent++;
        if (trouble_classify_silence(peer))
            named = peer;
    }
    trouble_report_connect(named, silent - 1, (now - connect->start) / SECOND);
}

bool connector_advance(struct connect *connect)
{
    uint64_t now = clock_now();
    size_t before = connect->settled;

    if (skip_settled(connect) || now >= connect->next_retry) {
        connect->next_retry = now + RETRY_INTERVAL;
        start_idle_peers(connect);
        skip_settled(connect);
    }
    if (connect->settled == connect->count)
        return true;
    if (connect->settled != before) {
        connect->report_at = now + SILENCE_TO_REPORT;
    } else if (now >= connect->report_at) {
        connect->report_at = NEVER;
        report_silent_peers(connect, now);
    }
    return false;
}

static enum status result_for(const struct peer *peer)
{
    if (!peer)
        return STATUS_NO_MEMORY;
    if (counts_as_connected(peer))
        return STATUS_OK;
    if (peer->state == PEER_DOWN)
        return peer->error;
    return has_closed_port(peer) ? STATUS_UNREACHABLE : STATUS_TIMED_OUT;
}

/* Must be called before the handshake is abandoned, while the transport still knows which errors it
 * has met. */
static void explain_failure(struct connect *connect, const struct connect_target *target)
{
    struct failure known = connect->failure;
    char name[PEER_NAME_MAX], silence[SILENCE_TEXT_MAX];
    const char *cause = status_text(target->result);
    bool timed_out = target->result == STATUS_TIMED_OUT;

    if (timed_out)
        fail(&known, STATUS_TIMED_OUT, "no answer in time: %s",
             trouble_explain_silence(target->peer, silence));
    if (timed_out || (connect->explained && target->epid == connect->explained))
        cause = known.text;
    else if (target->result == STATUS_UNREACHABLE && epid_is_udp(target->epid))
        cause = "nothing listens there: it is gone; or a firewall rejects our packets (see "
                "PSM2_UDP_PORT_RANGE); or that address leads to another host from here, as "
                "loopback or a container bridge would (see PSM2_UDP_IFACE)";
    fail(&connect->failure, target->result, "cannot connect to %s from %s: %.300s",
         epid_name(target->epid, name), ep_describe(connect->ep), cause);
}

static void release_target(struct connect_target *target, bool hands_out)
{
    struct peer *peer = target->peer;

    if (target->result)
        target->peer = NULL;
    else if (hands_out)
        peer_hand_out(peer);
    if (peer->connects == 1 && peer->state == PEER_CONNECTING)
        transport_of(peer)->ops->abandon_connect(peer);
    else if (peer->connects == 1 && peer->state == PEER_IDLE)
        peer_set_down(peer, STATUS_TIMED_OUT);
    peer->connects--;
    peer_collect(peer);
}

enum status connector_finish(struct connect *connect)
{
    struct connect_target *end = connect->targets + connect->count, *worst = NULL;

    for (struct connect_target *target = connect->targets; target < end; target++) {
        target->result = target->is_wanted ? result_for(target->peer) : STATUS_OK;
        if (target->result && (!worst || worst->result == STATUS_TIMED_OUT))
            worst = target;
    }
    if (worst)
        explain_failure(connect, worst);
    for (struct connect_target *target = connect->targets; target < end; target++) {
        if (target->peer)
            release_target(target, !connect->is_unattended);
    }
    return worst ? worst->result : STATUS_OK;
}

/* A link may have come and gone since the last housekeeping, and that is no failure to connect. */
static void finish_unattended(struct connect *connect, bool quietly)
{
    const struct connect_target *target = &connect->targets[0];
    bool was_up = target->peer && target->peer->session != target->session;

    list_remove(&connect->link);
    if (connector_finish(connect) && !was_up && !quietly)
        log_warning("%s", connect->failure.text);
    free(connect);
}

void connector_housekeep(struct endpoint *ep)
{
    list_for_each_safe(at, &ep->connects) {
        struct connect *connect = container_of(at, struct connect, link);

        if (connector_advance(connect) || clock_now() >= connect->deadline)
            finish_unattended(connect, ep->config.quiet_errors);
    }
}

void connector_abandon_all(struct endpoint *ep)
{
    list_for_each_safe(at, &ep->connects)
        finish_unattended(container_of(at, struct connect, link), true);
}
