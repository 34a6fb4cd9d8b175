/* The report for psm2-info --pid, of an endpoint with more peers than a test could start. */
#include "support/unit.h"

#include "core/census.h"
#include "core/snapshot.h"

#include <poll.h>
#include <stdlib.h>

enum { MANY = 100000, DOWN = 77777, BUSY = 88888 };

static struct endpoint ep;
static unsigned pauses_without_lock;

int __wrap_ppoll(struct pollfd *fds, nfds_t count, const struct timespec *limit, const void *mask);
int __wrap_ppoll(struct pollfd *fds, nfds_t count, const struct timespec *limit, const void *mask)
{
    (void)fds, (void)count, (void)limit, (void)mask;
    pauses_without_lock += !lock_is_held_by_me(&ep.lock);
    return 0;
}

static void describe_at_length(const struct peer *peer, char *text, size_t size)
{
    (void)peer;
    memset(text, 'd', size - 1);
    text[size - 1] = '\0';
}

static struct peer *peer_of_rank(uint32_t rank)
{
    return peer_get(&ep.mq.host, epid_make(EPID_UDP, rank, 0));
}

static int open_with_many_peers(void **state)
{
    static const struct ptl_ops ops = { .describe = describe_at_length };
    static char label[300];
    struct config config;

    (void)state;
    memset(label, 'l', sizeof(label) - 1);
    config_preset(&config);
    lock_init(&ep.lock);
    mq_init(&ep.mq, &config, (uuid_t){ 0 }, 1);
    for (uint32_t rank = 0; rank < MANY; rank++) {
        struct peer *peer = peer_of_rank(rank);

        peer->rank = rank;
        peer->label = label;
        peer_set_up(peer, PTL_IPS, &ops, NULL);
    }
    peer_set_down(peer_of_rank(DOWN), STATUS_UNREACHABLE);
    peer_of_rank(BUSY)->sends = 3;
    return 0;
}

static int close_endpoint(void **state)
{
    (void)state;
    mq_fini(&ep.mq);
    lock_fini(&ep.lock);
    return 0;
}

static void snapshot__counts_all_peers_and_shows_the_troubled_first(void **state)
{
    char *report = snapshot_take(&ep);
    const char *at = report;

    (void)state;
    assert_non_null(strstr(report, "\tsends:3\t"));
    assert_non_null(strstr(report, "\tpeers:100000\tpeers_down:1\n"));
    for (unsigned i = 0; i < CENSUS_NOTABLE; i++) {
        at = strstr(at + 1, "\npeers\tname=rank ");
        assert_non_null(at);
        assert_int_equal(atoi(strchr(at, ' ')), i == 0 ? DOWN : i == 1 ? BUSY : i - 2);
    }
    assert_null(strstr(at + 1, "\npeers\t"));
    assert_string_equal(strstr(at, "\nend"), "\n" INQUIRY_END);
    free(report);
}

static void snapshot__lets_others_have_the_lock_every_few_thousand_peers(void **state)
{
    (void)state;
    pauses_without_lock = 0;
    free(snapshot_take(&ep));
    assert_in_range(pauses_without_lock, MANY / 5000, MANY / 1000);
    assert_false(lock_is_held_by_me(&ep.lock));
}

static void snapshot__gives_nothing_without_memory(void **state)
{
    (void)state;
    memory_refuse(0, 1);
    assert_null(snapshot_take(&ep));
    assert_int_equal(memory_restore(), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(snapshot__counts_all_peers_and_shows_the_troubled_first),
        cmocka_unit_test(snapshot__lets_others_have_the_lock_every_few_thousand_peers),
        cmocka_unit_test(snapshot__gives_nothing_without_memory),
    };

    return cmocka_run_group_tests(tests, open_with_many_peers, close_endpoint);
}
