#include "core/trouble.h"

#include "base/random.h"
#include "base/system.h"
#include "core/names.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXPLAINED_SILENCE_S = 4, UNEXPLAINED_SILENCE_S = 10, REPORTED_LINKS = 64 };

#define QUIET_TIME (300 * SECOND)

enum silence trouble_classify_silence(const struct peer *peer)
{
    const struct transport_ops *ops = peer->link ? transport_of(peer)->ops : NULL;

    return ops && ops->classify_silence ? ops->classify_silence(peer) : SILENCE_UNEXPLAINED;
}

/* A peer that is still idle has no link because its local listener's queue was full, so shared
 * memory is the transport that was tried. */
static const struct transport *transport_tried(const struct peer *peer)
{
    return peer->link ? transport_of(peer) : ep_of_peer(peer)->transports[PTL_SHM];
}

const char *trouble_explain_silence(const struct peer *peer, char text[SILENCE_TEXT_MAX])
{
    const struct transport *transport = transport_tried(peer);

    if (!transport)
        return "earlier connections took all the time";
    transport->ops->explain_silence(peer, text);
    return text;
}

/* One cause usually silences many peers, so a process reports one, and then none for QUIET_TIME. */
static bool may_report(_Atomic uint64_t *quiet_until)
{
    uint64_t now = clock_now(), until = atomic_load(quiet_until);

    return now >= until && atomic_compare_exchange_strong(quiet_until, &until, now + QUIET_TIME);
}

void trouble_report_connect(const struct peer *peer, int others, unsigned seconds)
{
    static _Atomic uint64_t quiet_until;
    const struct endpoint *ep = ep_of_peer(peer);
    char name[PEER_NAME_MAX], cause[SILENCE_TEXT_MAX], more[48] = "";

    if (ep->config.quiet_errors || !may_report(&quiet_until))
        return;
    if (others)
        snprintf(more, sizeof(more), " and %d more", others);
    log_warning("still connecting after %u s to %s%s, from %s: %s", seconds, peer_name(peer, name),
                more, transport_tried(peer) ? transport_tried(peer)->devices[0] : ep_describe(ep),
                trouble_explain_silence(peer, cause));
}

static void report_silence(struct peer *peer, unsigned seconds)
{
    static _Atomic uint64_t quiet_until;
    char name[PEER_NAME_MAX], cause[SILENCE_TEXT_MAX];

    if (seconds < (trouble_classify_silence(peer) ? EXPLAINED_SILENCE_S : UNEXPLAINED_SILENCE_S) ||
        !may_report(&quiet_until))
        return;
    log_warning("no answer for %u s from %s, still trying (see PSM2_PEER_TIMEOUT): %s", seconds,
                peer_name(peer, name), trouble_explain_silence(peer, cause));
}

/* Unfinished messages do not count if the link was ended on purpose: a forced disconnect is meant
 * to fail them. */
static bool has_lost_data(const struct peer *peer, const struct damage *damage)
{
    bool was_meant = damage->was_agreed || peer->loss == LOSS_LEAVING;

    return damage->completed_sends ||
           (!was_meant && (damage->unfinished_sends || damage->broken_messages));
}

static bool is_worth_a_line(const struct peer *peer, const struct damage *damage)
{
    if (peer->loss == LOSS_CLOSED)
        return false; /* it has chosen not to receive the rest */
    return peer->loss > LOSS_LEAVING || has_lost_data(peer, damage) ||
           (peer->loss == LOSS_DIED && damage->waiting_receives);
}

static const char *explain_loss(const struct peer *peer)
{
    static const char *const causes[] = {
        [LOSS_RESET] = "it has broken the connection, or given us up",
        [LOSS_LEAVING] = "this process is leaving it, and it has stopped taking messages",
        [LOSS_SILENT] = ("it was silent for PSM2_PEER_TIMEOUT, so it is stopped, its host or "
                         "network is down, or a firewall is in the way"),
        [LOSS_RULES] = "it broke the rules of the protocol",
        [LOSS_DEVICE] = "the adapter has failed",
    };

    return peer->loss == LOSS_DIED ? transport_of(peer)->sign_of_death : causes[peer->loss];
}

static void report_loss(struct peer *peer, const struct damage *damage)
{
    char name[PEER_NAME_MAX];

    if (!is_worth_a_line(peer, damage))
        return;
    bool aborts =
        has_lost_data(peer, damage) && ep_of_peer(peer)->config.on_peer_lost == PEER_LOST_ABORT;

    log_warning("lost %s: %s; undelivered: %" PRIu64 " completed sends, %u unfinished sends, %u "
                "messages from it; %u receives were waiting for it%s",
                peer_name(peer, name), explain_loss(peer), damage->completed_sends,
                damage->unfinished_sends, damage->broken_messages, damage->waiting_receives,
                aborts ? "; aborting, as PSM2_ON_PEER_LOST=abort asks" : "");
    if (aborts)
        abort();
}

static void report_held_for_long(struct peer *peer)
{
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    char name[PEER_NAME_MAX];

    if (!atomic_flag_test_and_set(&reported))
        log_warning(
            "sends to %s were held for 10 s, because it has not asked for the messages that "
            "it holds; it takes another PSM2_UNEXPECTED_MB of them after each such wait, so "
            "raise that setting if the program needs more room",
            peer_name(peer, name));
}

/* A link that fails takes the paths to many peers with it, so a process tells of the first alone.
 */
static void report_path(struct peer *peer, const struct path_change *change)
{
    static _Atomic uint64_t quiet_until[REPORTED_LINKS][2];
    _Atomic uint64_t *quiet = quiet_until[mix64(change->link) % REPORTED_LINKS];
    bool is_back = !change->substitute;
    char name[PEER_NAME_MAX];

    if (!may_report(&quiet[is_back]))
        return;
    atomic_store(&quiet[!is_back], 0);
    if (is_back)
        log_warning("the path by %s works again, to %s", change->path, peer_name(peer, name));
    else
        log_warning("the path by %s has failed, to %s; its traffic now goes by %s", change->path,
                    peer_name(peer, name), change->substitute);
}

const struct mq_reports trouble_reports = { report_held_for_long, report_silence, report_loss,
                                            report_path };
