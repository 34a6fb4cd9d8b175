/* Whether a caller who makes no pass only lacks a CPU.  The test sets the clocks. */
#include "support/unit.h"

#include "base/system.h"
#include "core/starvation.h"

#include <pthread.h>

#define DEADLINE (60 * SECOND)

static uint64_t cpu_time, time_now;

int __wrap_clock_gettime(clockid_t clock, struct timespec *time);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    *time = to_timespec(clock == CLOCK_MONOTONIC ? time_now : cpu_time);
    return 0;
}

static void starvation__needs_a_thread_that_has_hardly_run_and_not_for_long(void **state)
{
    struct starvation starvation;

    (void)state;
    starvation_init(&starvation);
    starvation_note_pass(&starvation);
    time_now += 100 * MILLISECOND;
    cpu_time += MILLISECOND;
    assert_true(starvation_explains_absence(&starvation));
    cpu_time += 50 * MILLISECOND;
    assert_false(starvation_explains_absence(&starvation));
    starvation_note_pass(&starvation);
    time_now += SECOND;
    assert_false(starvation_explains_absence(&starvation));
}

/* Returns @starvation once the main thread is seen to sleep, or NULL at the deadline. */
static void *await_sleeper(void *starvation)
{
    for (uint64_t waited = 0; waited < DEADLINE; waited += MILLISECOND) {
        if (!starvation_explains_absence(starvation))
            return starvation;
        fd_wait(NULL, 0, MILLISECOND);
    }
    return NULL;
}

static void starvation__is_not_that_of_a_caller_who_sleeps(void **state)
{
    struct starvation starvation;
    pthread_t thread;
    void *result;

    (void)state;
    starvation_init(&starvation);
    starvation_note_pass(&starvation);
    time_now += 10 * MILLISECOND;
    assert_true(starvation_explains_absence(&starvation));
    assert_int_equal(pthread_create(&thread, NULL, await_sleeper, &starvation), 0);
    assert_int_equal(pthread_join(thread, &result), 0);
    assert_non_null(result);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(starvation__needs_a_thread_that_has_hardly_run_and_not_for_long),
        cmocka_unit_test(starvation__is_not_that_of_a_caller_who_sleeps),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
