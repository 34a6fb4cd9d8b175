#include "api/trouble.h"

#include "api/library.h"
#include "base/platform.h"
#include "base/system.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXPLAINED_SILENCE_S = 4, UNEXPLAINED_SILENCE_S = 10 };

#define QUIET_TIME (300 * SECOND)

#define OPEN_THE_FIREWALL "let UDP pass between the hosts (PSM2_UDP_PORT_RANGE fixes the ports)"
#define CHOOSE_THE_NETWORK "set PSM2_UDP_IFACE to a network that all hosts share"

static const char *explain_obstacle(unsigned kind)
{
    switch (kind) {
    case OBSTACLE_NONE:
        return "nothing comes back: a firewall may be dropping our packets, so " OPEN_THE_FIREWALL
               "; or it is stopped; or this is the wrong network (see PSM2_UDP_IFACE)";
    case OBSTACLE_CLOSED_PORT:
        return "ICMP says that its port is unreachable: it is gone, or a firewall rejects our "
               "packets, so " OPEN_THE_FIREWALL;
    case OBSTACLE_PROHIBITED:
        return "ICMP says that our packets are administratively prohibited: a firewall rejects "
               "them, so " OPEN_THE_FIREWALL;
    case OBSTACLE_UNREACHABLE:
    case EHOSTUNREACH:
        return "its host is unreachable (EHOSTUNREACH): it is down, a firewall rejects our "
               "packets, "
               "or this is the wrong network, so " CHOOSE_THE_NETWORK;
    case ENETUNREACH:
        return "the kernel says \"Network is unreachable\" (ENETUNREACH): check this host's routes "
               "and firewall, or " CHOOSE_THE_NETWORK;
    case EPERM:
        return "the kernel says \"Operation not permitted\" (EPERM): a firewall on this host "
               "forbids our packets, so " OPEN_THE_FIREWALL;
    default:
        return NULL;
    }
}

static struct obstacle obstacle_of(const struct psm2_epaddr *peer)
{
    return peer->kind == PTL_IPS && peer->link ? ips_obstacle(peer) : (struct obstacle){ 0 };
}

const char *trouble_explain_silence(const struct psm2_epaddr *peer, char text[TROUBLE_TEXT_MAX])
{
    struct obstacle obstacle = obstacle_of(peer);
    const char *known = explain_obstacle(obstacle.kind);
    uint32_t address = obstacle.address;
    char meaning[128];

    if (peer->kind != PTL_IPS)
        known = "it is on this host, and is stopped or out of descriptors";
    else if (epid_kind(peer->epid) == EPID_GEN1)
        known = "nothing comes back: it is stopped or gone, its link is down, or its PSM2_PKEY or "
                "HFI_SL differs";
    if (known)
        snprintf(text, TROUBLE_TEXT_MAX, "%s", known);
    else if (obstacle.kind == OBSTACLE_TRANSLATED)
        snprintf(
            text, TROUBLE_TEXT_MAX,
            "packets arrive from another address, %u.%u.%u.%u: a firewall or router translates "
            "them (NAT), which cannot work, so " CHOOSE_THE_NETWORK " without that",
            address >> 24, address >> 16 & 0xff, address >> 8 & 0xff, address & 0xff);
    else
        snprintf(
            text, TROUBLE_TEXT_MAX,
            "the kernel says \"%s\": check this host's routes and firewall, or " CHOOSE_THE_NETWORK,
            errno_text(obstacle.kind, meaning, sizeof(meaning)));
    return text;
}

/* One cause usually silences many peers, so a process speaks of one, and then keeps quiet. */
static bool may_speak(_Atomic uint64_t *quiet_until)
{
    uint64_t now = clock_now(), until = atomic_load(quiet_until);

    return now >= until && atomic_compare_exchange_strong(quiet_until, &until, now + QUIET_TIME);
}

void trouble_report_connect(const struct psm2_epaddr *peer, int others, unsigned seconds)
{
    static _Atomic uint64_t quiet_until;
    const struct psm2_ep *ep = ep_of_peer(peer);
    char name[PEER_NAME_MAX], cause[TROUBLE_TEXT_MAX], more[48] = "";

    if (ep->config.quiet_errors || !may_speak(&quiet_until))
        return;
    if (others)
        snprintf(more, sizeof(more), " and %d more", others);
    log_warning("still connecting after %u s to %s%s, from %s: %s", seconds,
                library_name_of(peer, name), more,
                peer->kind == PTL_IPS ? ep->rails[0]->description : "shared memory",
                trouble_explain_silence(peer, cause));
}

static void report_silence(struct psm2_epaddr *peer, unsigned seconds)
{
    static _Atomic uint64_t quiet_until;
    char name[PEER_NAME_MAX], cause[TROUBLE_TEXT_MAX];

    if (seconds < (obstacle_of(peer).kind ? EXPLAINED_SILENCE_S : UNEXPLAINED_SILENCE_S) ||
        !may_speak(&quiet_until))
        return;
    log_warning("no answer for %u s from %s, still trying (see PSM2_PEER_TIMEOUT): %s", seconds,
                library_name_of(peer, name), trouble_explain_silence(peer, cause));
}

/* Failing the unfinished sends is the purpose of a forced disconnect. */
static bool has_lost_data(const struct psm2_epaddr *peer, const struct damage *damage)
{
    bool was_meant = damage->was_agreed || peer->loss == LOSS_LEAVING;

    return damage->completed_sends ||
           (!was_meant && (damage->unfinished_sends || damage->broken_messages));
}

static bool is_worth_a_line(const struct psm2_epaddr *peer, const struct damage *damage)
{
    if (peer->loss == LOSS_CLOSED)
        return false; /* it has chosen not to receive the rest */
    return peer->loss > LOSS_LEAVING || has_lost_data(peer, damage) ||
           (peer->loss == LOSS_DIED && damage->waiting_receives);
}

static const char *explain_loss(const struct psm2_epaddr *peer)
{
    static const char *const causes[] = {
        [LOSS_DIED] = "its process has ended",
        [LOSS_RESET] = "it has broken the connection, or given us up",
        [LOSS_LEAVING] = "this process is leaving it, and it has stopped taking messages",
        [LOSS_SILENT] = ("it was silent for PSM2_PEER_TIMEOUT, so it is stopped, its host or "
                         "network is down, or a firewall is in the way"),
        [LOSS_RULES] = "it broke the rules of the protocol",
        [LOSS_DEVICE] = "the adapter has failed",
    };

    if (peer->loss == LOSS_DIED && peer->kind == PTL_IPS)
        return "its port is closed, so its process has ended or a firewall rejects our packets";
    return causes[peer->loss];
}

static void report_loss(struct psm2_epaddr *peer, const struct damage *damage)
{
    char name[PEER_NAME_MAX];

    if (!is_worth_a_line(peer, damage))
        return;
    bool aborts =
        has_lost_data(peer, damage) && ep_of_peer(peer)->config.on_peer_lost == PEER_LOST_ABORT;

    log_warning("lost %s: %s; undelivered: %" PRIu64 " completed sends, %u unfinished sends, %u "
                "messages from it; %u receives were waiting for it%s",
                library_name_of(peer, name), explain_loss(peer), damage->completed_sends,
                damage->unfinished_sends, damage->broken_messages, damage->waiting_receives,
                aborts ? "; aborting, as PSM2_ON_PEER_LOST=abort asks" : "");
    if (aborts)
        abort();
}

static void report_held_for_long(struct psm2_epaddr *peer)
{
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    char name[PEER_NAME_MAX];

    if (!atomic_flag_test_and_set(&reported))
        log_warning(
            "sends to %s were held for 10 s, because it has not asked for the messages that "
            "it holds; it takes another PSM2_UNEXPECTED_MB of them after each such wait, so "
            "raise that setting if the program needs more room",
            library_name_of(peer, name));
}

const struct mq_reports trouble_reports = { report_held_for_long, report_silence, report_loss };
