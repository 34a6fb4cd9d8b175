/* Handshakes within a host while the kernel refuses to pass descriptors.  The test owns the clock.
 */
#include "support/shm_rig.h"

#include <errno.h>

enum { LISTENERS = 8 };

ssize_t __real_sendmsg(int socket, const struct msghdr *message, int flags);
ssize_t __wrap_sendmsg(int socket, const struct msghdr *message, int flags);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);

static uint64_t now = SECOND;
static bool is_refusing;
static unsigned refusals;
static struct node connector, listeners[LISTENERS];

ssize_t __wrap_sendmsg(int socket, const struct msghdr *message, int flags)
{
    if (!is_refusing || !message->msg_controllen)
        return __real_sendmsg(socket, message, flags);
    refusals++;
    errno = ETOOMANYREFS;
    return -1;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = to_timespec(now);
    return 0;
}

static int open_nodes(void **state)
{
    (void)state;
    is_refusing = false;
    refusals = 0;
    open_node(&connector, KASSIST_NONE);
    for (unsigned i = 0; i < LISTENERS; i++) {
        open_node(&listeners[i], KASSIST_NONE);
        listeners[i].peer = peer_get(&connector.mq.host, listeners[i].mq.host.epid);
        listeners[i].peer->connects = 1;
    }
    return 0;
}

static int close_nodes(void **state)
{
    (void)state;
    close_node(&connector);
    for (unsigned i = 0; i < LISTENERS; i++)
        close_node(&listeners[i]);
    return 0;
}

static enum status try_connect(struct peer *peer)
{
    struct failure why;

    return shm_connect(connector.shm, peer, NULL, &why);
}

/* As the core does, every millisecond.  Returns how many peers are still idle. */
static unsigned retry_idle_peers(unsigned milliseconds)
{
    unsigned idle = 0;

    while (milliseconds--) {
        now += MILLISECOND;
        idle = 0;
        for (unsigned i = 0; i < LISTENERS; i++) {
            if (listeners[i].peer->state == PEER_IDLE)
                assert_int_equal(try_connect(listeners[i].peer), STATUS_OK);
            idle += listeners[i].peer->state == PEER_IDLE;
        }
    }
    return idle;
}

static void shortage__draws_few_attempts_and_ends_soon_after_it_passes(void **state)
{
    (void)state;
    is_refusing = true;
    assert_int_equal(retry_idle_peers(1000), LISTENERS);
    assert_in_range(refusals, LISTENERS, LISTENERS + 1000 / 32);
    is_refusing = false;
    assert_int_equal(retry_idle_peers(32), 0);
}

static void shortage__is_over_once_a_handshake_succeeds(void **state)
{
    (void)state;
    assert_int_equal(try_connect(listeners[0].peer), STATUS_OK);
    is_refusing = true;
    assert_int_equal(retry_idle_peers(1), LISTENERS - 1);
    is_refusing = false;
    assert_int_equal(retry_idle_peers(1), LISTENERS - 1);
    shm_accept_handshakes(listeners[0].shm);
    shm_accept_handshakes(connector.shm);
    assert_int_equal(listeners[0].peer->state, PEER_UP);
    assert_int_equal(retry_idle_peers(1), 0);
}

static void shortage__holds_up_no_peer_on_another_host(void **state)
{
    struct peer *remote = peer_get(&connector.mq.host, epid_make(EPID_LOCAL, 1, 1));

    (void)state;
    is_refusing = true;
    assert_int_equal(retry_idle_peers(1), LISTENERS);
    assert_int_equal(try_connect(remote), STATUS_UNKNOWN_PEER);
}

#define WITH_NODES(test) cmocka_unit_test_setup_teardown(test, open_nodes, close_nodes)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_NODES(shortage__draws_few_attempts_and_ends_soon_after_it_passes),
        WITH_NODES(shortage__is_over_once_a_handshake_succeeds),
        WITH_NODES(shortage__holds_up_no_peer_on_another_host),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
