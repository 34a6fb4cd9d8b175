/* Connecting to peers. */
#include "api/library.h"
#include "api/progress.h"
#include "api/trouble.h"
#include "ptl_self/self.h"

#include <stdlib.h>

enum { WINDOW = 256 /* handshakes in flight */, MOST_PASSES_TO_CATCH_UP = 16 };

#define LEAST_TIMEOUT SECOND
#define SILENCE_TO_REPORT (3 * SECOND)
#define FIRST_RETRY MILLISECOND
#define LONGEST_RETRY (20 * MILLISECOND)

struct connecting {
    struct psm2_ep *ep;
    struct psm2_epaddr **peers; /* NULL where masked, or where memory ran out */
    int count;
    int settled; /* all before it are up or down */
    struct wait wait;
    uint64_t start, next_retry;
    uint64_t report_at;    /* unless an answer comes first */
    psm2_epid_t explained; /* the peer that `cause` is about */
    struct failure cause;
};

static const char *network_name(psm2_epid_t epid)
{
    return epid_kind(epid) == EPID_GEN1 ? "Omni-Path" : "UDP";
}

static psm2_error_t start_over_network(struct psm2_ep *ep, struct psm2_epaddr *peer,
                                       struct failure *why)
{
    psm2_epid_t ours = ep->mq.host.epid;

    if (epid_kind(peer->epid) == EPID_LOCAL || !ep->ips)
        return fail(why, PSM2_EPID_UNREACHABLE,
                    "%s, and %s has no network or no hfi in PSM2_DEVICES",
                    ep->shm ? "it is gone or on another host" : "shm is not enabled",
                    ep->ips ? "it" : "this endpoint");
    if (epid_kind(peer->epid) != epid_kind(ours))
        return fail(why, PSM2_EPID_INVALID_NODE,
                    "it uses %s and this endpoint uses %s; set PSM2_HAL alike on all hosts",
                    network_name(peer->epid), network_name(ours));
    psm2_error_t error = ips_connect(ep->ips, peer, clock_now());

    return error ? fail(why, error, "%s", psm2_error_get_string(error)) : PSM2_OK;
}

static psm2_error_t start(struct psm2_ep *ep, struct psm2_epaddr *peer, struct failure *why)
{
    if (peer->epid == ep->mq.host.epid) {
        self_connect(peer);
        return PSM2_OK;
    }
    if (epid_kind(peer->epid) == EPID_INVALID)
        return fail(why, PSM2_EPID_UNREACHABLE, "that is no epid of this library");
    psm2_error_t error = ep->shm ? shm_connect(ep->shm, peer, why) : PSM2_EPID_UNKNOWN;

    if (error == PSM2_EPID_UNKNOWN && peer->session && peer->kind == PTL_SHM)
        return fail(why, PSM2_EPID_UNREACHABLE, "it is gone");
    return error == PSM2_EPID_UNKNOWN ? start_over_network(ep, peer, why) : error;
}

/* A peer may connect, send and close before the user gets round to connecting to it.  Its address
 * is handed out all the same, so that what it sent can be received. */
static bool is_connected(const struct psm2_epaddr *peer)
{
    return peer->state == PEER_UP || (peer->session && !peer->claimed);
}

static bool has_closed_port(const struct psm2_epaddr *peer)
{
    return peer->kind == PTL_IPS && peer->link && ips_obstacle(peer).kind == OBSTACLE_CLOSED_PORT;
}

/* Such a peer may only have broken the link, so it is called, but not waited for long. */
static bool is_settled(const struct connecting *connecting, const struct psm2_epaddr *peer)
{
    return !peer || peer->state == PEER_UP || peer->state == PEER_DOWN ||
           (is_connected(peer) &&
            (clock_now() - connecting->start > LEAST_TIMEOUT || has_closed_port(peer)));
}

static void start_idle_peers(struct connecting *connecting)
{
    for (int i = connecting->settled, in_flight = 0; i < connecting->count && in_flight < WINDOW;
         i++) {
        struct psm2_epaddr *peer = connecting->peers[i];
        struct failure why;

        if (is_settled(connecting, peer))
            continue;
        psm2_error_t error = peer->state == PEER_IDLE ? start(connecting->ep, peer, &why) : PSM2_OK;

        if (error)
            peer_set_down(peer, error);
        if (error && !connecting->explained) {
            connecting->explained = peer->epid;
            connecting->cause = why;
        }
        in_flight += !is_settled(connecting, peer);
    }
}

static bool advance(struct connecting *connecting)
{
    int before = connecting->settled;

    while (connecting->settled < connecting->count &&
           is_settled(connecting, connecting->peers[connecting->settled]))
        connecting->settled++;
    return connecting->settled != before;
}

/* It names a peer whose trouble is known, if there is one. */
static void report_silence(const struct connecting *connecting, uint64_t now)
{
    const struct psm2_epaddr *named = connecting->peers[connecting->settled];
    int silent = 0;

    for (int i = connecting->settled; i < connecting->count; i++) {
        const struct psm2_epaddr *peer = connecting->peers[i];

        if (is_settled(connecting, peer))
            continue;
        silent++;
        if (peer->kind == PTL_IPS && peer->link && ips_obstacle(peer).kind)
            named = peer;
    }
    trouble_report_connect(named, silent - 1, (now - connecting->start) / SECOND);
}

static bool all_settled(void *subject)
{
    struct connecting *connecting = subject;
    uint64_t now = clock_now();

    int before = connecting->settled;

    if (advance(connecting) || now >= connecting->next_retry) {
        /* The longer it has taken, the less often it is worth a look. */
        connecting->wait.recheck = MIN(FIRST_RETRY + (now - connecting->start) / 32, LONGEST_RETRY);
        connecting->next_retry = now + FIRST_RETRY;
        start_idle_peers(connecting);
        advance(connecting);
    }
    if (connecting->settled == connecting->count)
        return true;
    if (connecting->settled != before) {
        connecting->report_at = now + SILENCE_TO_REPORT;
    } else if (now >= connecting->report_at) {
        connecting->report_at = NEVER;
        report_silence(connecting, now);
    }
    return false;
}

static struct psm2_epaddr *take_peer(struct psm2_ep *ep, psm2_epid_t epid)
{
    struct psm2_epaddr *peer = peer_get(&ep->mq.host, epid);

    if (peer && !peer->callers++ && peer->state == PEER_DOWN)
        peer_set_idle(peer);
    return peer;
}

static psm2_error_t outcome(const struct psm2_epaddr *peer)
{
    if (!peer)
        return PSM2_NO_MEMORY;
    if (is_connected(peer))
        return PSM2_OK;
    if (peer->state == PEER_DOWN)
        return peer->error;
    return has_closed_port(peer) ? PSM2_EPID_UNREACHABLE : PSM2_TIMEOUT;
}

/* While the transport still has the call, and so knows what it met. */
static void explain_timeout(struct connecting *connecting, const struct psm2_epaddr *peer)
{
    char cause[TROUBLE_TEXT_MAX];

    connecting->explained = peer->epid;
    fail(&connecting->cause, PSM2_TIMEOUT, "no answer in time: %s",
         trouble_explain_silence(peer, cause));
}

static void let_go(struct psm2_epaddr *peer, bool connected)
{
    if (connected) {
        peer->claimed = peer->connected = true;
        peer->released = false;
    }
    if (peer->callers == 1 && peer->state == PEER_CONNECTING) {
        if (peer->kind == PTL_SHM)
            shm_abandon_connect(peer);
        else
            ips_abandon_connect(peer);
    }
    peer->callers--;
    peer_collect(peer);
}

static psm2_error_t report(const struct connecting *connecting, psm2_epid_t epid,
                           psm2_error_t error)
{
    struct psm2_ep *ep = connecting->ep;
    const char *cause = psm2_error_get_string(error);
    char name[PEER_NAME_MAX];
    struct failure why;

    if (connecting->explained && epid == connecting->explained)
        cause = connecting->cause.text;
    else if (error == PSM2_EPID_UNREACHABLE && epid_kind(epid) == EPID_UDP)
        cause = "nothing listens there: it is gone; or a firewall rejects our packets (see "
                "PSM2_UDP_PORT_RANGE); or that address leads to another host from here, as "
                "loopback or a container bridge would (see PSM2_UDP_IFACE)";
    fail(&why, error, "cannot connect to %s from %s: %.300s", library_name_peer(epid, NULL, name),
         ep->rail_count ? ep->rails[0]->description : "shared memory", cause);
    return error_explain(ep, error, &why, ep->config.quiet_errors);
}

/* So that a link which its peer has broken is not taken for good. */
static void catch_up(struct psm2_ep *ep)
{
    for (unsigned passes = 0; passes < MOST_PASSES_TO_CATCH_UP; passes++) {
        if (!ep_progress_thoroughly(ep))
            return;
    }
}

psm2_error_t psm2_ep_connect(psm2_ep_t ep, int num_of_epid, const psm2_epid_t *array_of_epid,
                             const int *array_of_epid_mask, psm2_error_t *array_of_errors,
                             psm2_epaddr_t *array_of_epaddr, int64_t timeout)
{
    if (!ep || num_of_epid < 0 || !array_of_epid || !array_of_errors || !array_of_epaddr)
        return BAD_ARGUMENT(ep, "the endpoint or an array is NULL, or the count is negative");

    struct connecting connecting = { ep, calloc(num_of_epid + 1UL, sizeof(psm2_epaddr_t)),
                                     .count = num_of_epid, .start = clock_now() };
    uint64_t deadline = deadline_after(timeout > 0 ? MAX((uint64_t)timeout, LEAST_TIMEOUT) : 0,
                                       ep->config.connect_timeout_s);
    int worst = -1;

    lock_visit(&ep->lock);
    catch_up(ep);
    for (int i = 0; connecting.peers && i < num_of_epid; i++) {
        if (!array_of_epid_mask || array_of_epid_mask[i])
            connecting.peers[i] = take_peer(ep, array_of_epid[i]);
    }
    connecting.report_at = connecting.start + SILENCE_TO_REPORT;
    connecting.wait = (struct wait){ all_settled, &connecting, deadline, .visiting = true };
    if (connecting.peers)
        ep_wait(ep, &connecting.wait);
    for (int i = 0; i < num_of_epid; i++) {
        struct psm2_epaddr *peer = connecting.peers ? connecting.peers[i] : NULL;
        bool wanted = !array_of_epid_mask || array_of_epid_mask[i];

        array_of_errors[i] = wanted ? outcome(peer) : PSM2_OK;
        if (wanted && !array_of_errors[i])
            array_of_epaddr[i] = peer;
        if (array_of_errors[i] && (worst < 0 || array_of_errors[worst] == PSM2_TIMEOUT))
            worst = i;
    }
    if (worst >= 0 && array_of_errors[worst] == PSM2_TIMEOUT)
        explain_timeout(&connecting, connecting.peers[worst]);
    for (int i = 0; connecting.peers && i < num_of_epid; i++) {
        if (connecting.peers[i])
            let_go(connecting.peers[i], !array_of_errors[i]);
    }
    ep_unlock(ep);
    free(connecting.peers);
    return worst < 0 ? PSM2_OK : report(&connecting, array_of_epid[worst], array_of_errors[worst]);
}
