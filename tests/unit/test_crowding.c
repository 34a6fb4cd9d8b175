/* Whether a caller with nothing to do yields or naps.  The test is its clock and its scheduler. */
#include "support/unit.h"

#include "core/close.h"
#include "core/open.h"
#include "core/runtime.h"
#include "core/wait.h"

#include <signal.h>

int __real_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_getres(clockid_t clock, struct timespec *resolution);
int __wrap_sched_yield(void);
int __real_ppoll(struct pollfd *fds, nfds_t count, const struct timespec *limit,
                 const sigset_t *mask);
int __wrap_ppoll(struct pollfd *fds, nfds_t count, const struct timespec *limit,
                 const sigset_t *mask);

/* What else wants the CPU. */
enum neighbour { NOBODY, HOG, MANY_RANKS };

static _Thread_local bool is_caller; /* the background thread has the real ones */
static struct endpoint *ep;
static enum neighbour neighbour;
static uint64_t now = SECOND, tick, random_state;
static uint64_t time_asleep, longest_sleep;
static bool has_slept_as_leader;

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    if (!is_caller)
        return __real_clock_gettime(clock, time);
    *time = to_timespec(now);
    return 0;
}

int __wrap_clock_getres(clockid_t clock, struct timespec *resolution)
{
    assert_int_equal(clock, CLOCK_MONOTONIC_COARSE);
    *resolution = to_timespec(tick);
    return 0;
}

/* A hog has a slice of 3 ms, and then runs on until a tick. */
int __wrap_sched_yield(void)
{
    if (!is_caller)
        return 0;
    if (neighbour == HOG)
        now = ((now + 3 * MILLISECOND) / tick + 1) * tick +
              random_below(&random_state, 30 * MICROSECOND);
    else if (neighbour == MANY_RANKS)
        now += MILLISECOND + random_below(&random_state, 20 * MILLISECOND);
    else
        now += 20 * MICROSECOND;
    return 0;
}

int __wrap_ppoll(struct pollfd *fds, nfds_t count, const struct timespec *limit,
                 const sigset_t *mask)
{
    if (!is_caller)
        return __real_ppoll(fds, count, limit, mask);
    has_slept_as_leader |= load_relaxed(&ep->has_leader);
    now += from_timespec(*limit);
    time_asleep += from_timespec(*limit);
    longest_sleep = MAX(longest_sleep, from_timespec(*limit));
    return 0;
}

static int open_endpoint(void **state)
{
    static const uuid_t job_key = { 1 };
    struct failure why;

    (void)state;
    now += 10 * SECOND;
    tick = 4 * MILLISECOND;
    ep = ep_allocate(sizeof(*ep), &why);
    assert_non_null(ep);
    assert_int_equal(config_read(&ep->config, &why), STATUS_OK);
    assert_int_equal(ep_open(ep, job_key, -1, &why), STATUS_OK);
    return 0;
}

static int close_endpoint(void **state)
{
    struct closing closing = closing_by_force();

    (void)state;
    return ep_close(ep, &closing);
}

/* Returns the percentage of @time that was spent in naps. */
static uint64_t poll_beside(enum neighbour other, uint64_t time)
{
    uint64_t start = now;

    neighbour = other;
    time_asleep = longest_sleep = 0;
    while (now < start + time)
        assert_false(ep_poll(ep));
    return 100 * time_asleep / time;
}

static void polls__nap_briefly_beside_a_hog(void **state)
{
    static const uint64_t ticks[] = { MILLISECOND, SECOND / 300, 4 * MILLISECOND, SECOND / 100 };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(ticks); i++) {
        now += SECOND;
        tick = ticks[i];
        assert_in_range(poll_beside(HOG, 2 * SECOND), 85, 99);
        assert_int_equal(longest_sleep, MILLISECOND);
    }
}

static void polls__keep_yielding_among_many_ranks(void **state)
{
    (void)state;
    assert_int_equal(poll_beside(MANY_RANKS, 10 * SECOND), 0);
    tick = 1; /* as a sandbox may say */
    assert_int_equal(poll_beside(MANY_RANKS, 10 * SECOND), 0);
}

static void polls__do_not_nap_for_a_passing_hog(void **state)
{
    (void)state;
    assert_int_equal(poll_beside(HOG, 12 * MILLISECOND), 0);
    assert_int_equal(poll_beside(NOBODY, 50 * MILLISECOND), 0);
}

static void polls__stop_napping_once_the_hog_has_gone(void **state)
{
    (void)state;
    for (enum neighbour next = NOBODY; next <= MANY_RANKS; next += MANY_RANKS) {
        assert_int_not_equal(poll_beside(HOG, SECOND), 0);
        poll_beside(next, 200 * MILLISECOND);
        assert_int_equal(poll_beside(next, 200 * MILLISECOND), 0);
    }
}

/* The background thread stays out for a leader, and a poller may leave after any nap. */
static void polls__nap_without_leading(void **state)
{
    (void)state;
    has_slept_as_leader = false;
    assert_int_not_equal(poll_beside(HOG, SECOND), 0);
    assert_false(has_slept_as_leader);
}

static bool is_never_over(void *subject)
{
    (void)subject;
    return false;
}

static void waits__sleep_without_yielding_beside_a_hog(void **state)
{
    (void)state;
    poll_beside(HOG, 300 * MILLISECOND);
    time_asleep = 0;
    lock_acquire(&ep->lock);
    for (unsigned i = 0; i < 200; i++)
        assert_false(ep_wait(ep, &(struct wait){ is_never_over, .deadline = now + MILLISECOND }));
    ep_unlock(ep);
    assert_in_range(time_asleep, 190 * MILLISECOND, 200 * MILLISECOND);
}

#define WITH_ENDPOINT(test) cmocka_unit_test_setup_teardown(test, open_endpoint, close_endpoint)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_ENDPOINT(polls__nap_briefly_beside_a_hog),
        WITH_ENDPOINT(polls__keep_yielding_among_many_ranks),
        WITH_ENDPOINT(polls__do_not_nap_for_a_passing_hog),
        WITH_ENDPOINT(polls__stop_napping_once_the_hog_has_gone),
        WITH_ENDPOINT(polls__nap_without_leading),
        WITH_ENDPOINT(waits__sleep_without_yielding_beside_a_hog),
    };

    is_caller = true;
    runtime_start();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
