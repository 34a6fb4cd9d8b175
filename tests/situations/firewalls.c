/* Firewalls and routes that get between two hosts, and what the user is told of them. */
#include <stdio.h>
#include <stdlib.h>

#include "hosts.h"

static void make_hosts(struct rank *rank)
{
    need_program("nft");
    make_host(rank);
    link_hosts(rank, 1500);
}

static void add_rule(const char *hook, const char *rule)
{
    shell("nft 'add table ip f; add chain ip f %s { type %s hook %s priority 0; }; add rule ip f "
          "%s %s'",
          hook, hook[0] == 'p' ? "nat" : "filter", hook, hook, rule);
}

static void check_nothing_was_said(void)
{
    EQUAL(*capture_end(), '\0');
}

/* The shell lifts the rule, so that the time does not depend on this rank. */
static void reject_for_a_moment(struct rank *rank, const char *hook)
{
    make_hosts(rank);
    connect_pair(rank);
    capture_begin();
    if (rank->index == 1) {
        add_rule(hook, "meta l4proto udp reject");
        shell("(sleep 0.4; nft flush ruleset) &");
    }
    barrier(rank);
    exchange_all_kinds(rank, 1);
    leave(rank);
    check_nothing_was_said();
}

CASE(udp_firewall_rejects_arrivals_for_a_moment, 2, BARE)
{
    reject_for_a_moment(rank, "input");
}

CASE(udp_firewall_rejects_departures_for_a_moment, 2, BARE)
{
    reject_for_a_moment(rank, "output");
}

/* Its message arrives, but for a while no acknowledgement of it does. */
CASE(udp_firewall_rejects_the_last_acknowledgement, 2, BARE)
{
    set("PSM2_ON_PEER_LOST", "abort");
    make_hosts(rank);
    connect_pair(rank);
    if (rank->index == 0) {
        add_rule("input", "meta l4proto udp reject");
        shell("(sleep 0.6; nft flush ruleset) &");
        send_blocking(rank, 1, numbered(1, SMALL));
    } else {
        receive_blocking(rank, 0, numbered(1, SMALL));
    }
    close_endpoint(rank);
    OK(psm2_finalize());
}

/* The receiver is stopped while its firewall forgets, so its keepalives cannot prevent that. Its
 * receive names no source, and so has no peer watched. */
static void forget_the_state(struct rank *rank, bool on_both_hosts)
{
    const struct message message = numbered(1, LARGE);

    make_hosts(rank);
    if (rank->index == 1 || on_both_hosts) {
        add_rule("input", "ct state established accept");
        add_rule("input", "meta l4proto udp drop");
        shell("cd /proc/sys/net/netfilter; echo 1 >nf_conntrack_udp_timeout;"
              "echo 1 >nf_conntrack_udp_timeout_stream");
    }
    connect_pair(rank);
    capture_begin();
    struct transfer *transfer = rank->index == 1 ? post_for(rank, ANY_RANK, message) : NULL;

    barrier(rank);
    if (rank->index == 0) {
        stop_rank(1);
        add_rule("output", "meta l4proto udp drop");
        pause_for(1500 * MILLISECOND);
        shell("nft flush chain ip f output");
        transfer = start_send(rank, 1, message);
        resume_rank(1);
        finish_send(transfer);
    } else {
        finish_receive(rank, transfer, 0, message);
    }
    leave(rank);
    check_nothing_was_said();
}

CASE(udp_firewall_of_the_receiver_forgets, 2, BARE)
{
    forget_the_state(rank, false);
}

CASE(udp_firewalls_of_both_hosts_forget, 2, BARE | LONG)
{
    forget_the_state(rank, true);
}

static int64_t count_send_calls(void)
{
    FILE *table = fopen("/proc/net/snmp", "re");
    char line[512], sent[32] = "";

    CHECK(table);
    while (fgets(line, sizeof(line), table))
        sscanf(line, "Udp: %*s %*s %*s %31s", sent); /* OutDatagrams */
    fclose(table);
    return strtoll(sent, NULL, 10);
}

/* With GSO a call sends dozens of packets, and counts once. */
CASE(udp_route_that_is_amiss_for_a_moment_leaves_gso_on, 2, BARE)
{
    const struct message message = numbered(1, 16 * MIB);

    make_hosts(rank);
    connect_pair(rank);
    if (rank->index == 0) {
        shell("ip route add blackhole 192.0.2.2");
        send_blocking(rank, 1, numbered(2, 60000));
        shell("ip route delete blackhole 192.0.2.2");
        const int64_t before = count_send_calls();

        send_blocking(rank, 1, message);
        CHECK(count_send_calls() - before < message.length / 1408 / 2);
    } else {
        receive_blocking(rank, 0, numbered(2, 60000));
        receive_blocking(rank, 0, message);
    }
    leave(rank);
}

/* Rank 0 calls, and the error names @cause. So does a line, if the call has lasted long enough. */
static void connect_in_vain(struct rank *rank, int64_t timeout, const char *cause)
{
    start_library();
    open_endpoint(rank);
    if (rank->index == 0) {
        capture_begin();
        EQUAL(try_connect(rank, rank->epids[1], timeout), PSM2_TIMEOUT);
        const char *said = capture_end();

        check_contains(last_error, cause);
        check_contains(last_error, "192.0.2.2");
        check_contains(last_error, "firewall");
        EQUAL(count_occurrences(said, "still connecting"), timeout > 3 * SECOND);
    }
    leave(rank);
}

static void connect_through(struct rank *rank, int host, const char *hook, const char *rule,
                            const char *cause)
{
    make_hosts(rank);
    if (rank->index == host) {
        shell("ip address add 192.0.2.77/24 dev eth0");
        add_rule(hook, rule);
    }
    connect_in_vain(rank, SECOND, cause);
}

CASE(udp_connect_is_dropped, 2, BARE)
{
    make_hosts(rank);
    if (rank->index == 1)
        add_rule("input", "meta l4proto udp drop");
    connect_in_vain(rank, 4 * SECOND, "nothing comes back");
}

CASE(udp_connect_is_forbidden_here, 2, BARE)
{
    connect_through(rank, 0, "output", "meta l4proto udp drop", "EPERM");
}

CASE(udp_connect_is_prohibited_there, 2, BARE)
{
    connect_through(rank, 1, "input", "meta l4proto udp reject with icmp type admin-prohibited",
                    "prohibited");
}

CASE(udp_connect_is_translated, 2, BARE)
{
    connect_through(rank, 0, "postrouting", "snat to 192.0.2.77", "192.0.2.77");
}

CASE(udp_connect_is_answered_from_another_address, 2, BARE)
{
    connect_through(rank, 1, "output", "meta l4proto udp ip saddr set 192.0.2.77", "192.0.2.77");
}

CASE(udp_connect_has_no_route, 2, BARE)
{
    make_hosts(rank);
    if (rank->index == 0)
        shell("ip route delete 192.0.2.0/24");
    connect_in_vain(rank, SECOND, "ENETUNREACH");
}

CASE(udp_firewall_that_stays_is_reported_and_then_survived, 2, BARE | LONG)
{
    make_hosts(rank);
    connect_pair(rank);
    if (rank->index == 0) {
        add_rule("output", "meta l4proto udp drop");
        shell("(sleep 7; nft flush ruleset) &");
        capture_begin();
        send_blocking(rank, 1, numbered(1, LARGE));
        const char *said = capture_end();

        EQUAL(count_occurrences(said, "no answer for"), 1);
        check_contains(said, "EPERM");
    } else {
        finish_receive(rank, post_for(rank, ANY_RANK, numbered(1, LARGE)), 0, numbered(1, LARGE));
    }
    leave(rank);
}
