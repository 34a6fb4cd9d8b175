/* Descriptors across fork, cancellation points, and the words for a failed system call. */
#include "support/unit.h"

#include "base/log.h"
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

static int new_eventfd(void)
{
    return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

static bool is_open(int fd)
{
    return fcntl(fd, F_GETFD) >= 0;
}

static bool holds_in_child(bool (*predicate)(int fd), int fd)
{
    pid_t child = fork();
    int status;

    if (!child)
        _exit(!predicate(fd));
    return waitpid(child, &status, 0) == child && status == 0;
}

static void fd_adopt__closes_ours_in_a_child_and_no_others(void **state)
{
    int low = fd_adopt(new_eventfd()), theirs = new_eventfd();
    int high = fd_adopt(fcntl(low, F_DUPFD_CLOEXEC, 200));

    (void)state;
    assert_true(high >= 200);
    assert_false(holds_in_child(is_open, low));
    assert_false(holds_in_child(is_open, high));
    assert_true(holds_in_child(is_open, theirs));
    assert_true(is_open(low) && is_open(high));

    fd_close(low);
    assert_false(is_open(low));
    assert_int_equal(dup2(theirs, low), low);
    assert_true(holds_in_child(is_open, low));
    fd_close(high);
    close(low);
    close(theirs);
}

static bool can_be_reused(int fd)
{
    int ours = fd_adopt(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, fd + 1));

    return dup2(ours, fd) == fd && holds_in_child(is_open, fd) && !holds_in_child(is_open, ours);
}

static void fd_adopt__starts_afresh_in_a_child(void **state)
{
    int fd = fd_adopt(new_eventfd());

    (void)state;
    assert_true(holds_in_child(can_be_reused, fd));
    fd_close(fd);
}

static void fd_adopt__keeps_the_cause_of_a_failure(void **state)
{
    int fd = new_eventfd();

    (void)state;
    errno = EMFILE;
    assert_int_equal(fd_adopt(-1), -1);
    fd_close(-1);
    assert_int_equal(errno, EMFILE);

    memory_refuse(0, 1);
    assert_int_equal(fd_adopt(fd), -1);
    assert_int_equal(errno, ENOMEM);
    assert_int_equal(memory_restore(), 1);
    assert_false(is_open(fd));
}

static void fd_wait__sees_a_signal_until_it_is_cleared(void **state)
{
    struct pollfd wakeup = { .fd = fd_adopt(new_eventfd()), .events = POLLIN };

    (void)state;
    fd_signal(wakeup.fd);
    fd_signal(wakeup.fd);
    fd_wait(&wakeup, 1, 100 * SECOND);
    assert_int_equal(wakeup.revents, POLLIN);
    fd_clear(wakeup.fd);
    uint64_t start = clock_now();

    fd_wait(&wakeup, 1, MILLISECOND);
    assert_int_equal(wakeup.revents, 0);
    assert_true(clock_now() - start >= MILLISECOND);
    fd_close(wakeup.fd);
}

static void *call_everything_while_cancelled(void *got_through)
{
    struct pollfd wakeup = { .fd = fd_adopt(new_eventfd()), .events = POLLIN };

    pthread_cancel(pthread_self());
    system_random();
    fd_signal(wakeup.fd);
    fd_wait(&wakeup, 1, 0);
    fd_clear(wakeup.fd);
    fd_close(wakeup.fd);
    *(bool *)got_through = cancel_disable() == PTHREAD_CANCEL_ENABLE;
    return NULL;
}

static void system__has_no_cancellation_point(void **state)
{
    bool got_through = false;
    pthread_t thread;

    (void)state;
    assert_int_equal(pthread_create(&thread, NULL, call_everything_while_cancelled, &got_through),
                     0);
    pthread_join(thread, NULL);
    assert_true(got_through);
}

static void fail_errno__names_the_resource_that_ran_out(void **state)
{
    struct failure why;

    (void)state;
    errno = EMFILE;
    assert_int_equal(fail_errno(&why, STATUS_TIMED_OUT, "step %d", 1), STATUS_NO_RESOURCES);
    assert_string_equal(why.text, "step 1: out of file descriptors (see ulimit -n)");
    errno = ENOMEM;
    assert_int_equal(fail_errno(&why, STATUS_TIMED_OUT, "step %d", 2), STATUS_NO_MEMORY);
    assert_string_equal(why.text, "step 2: out of memory");
    errno = EPIPE;
    assert_int_equal(fail_errno(&why, STATUS_TIMED_OUT, "step %d", 3), STATUS_TIMED_OUT);
    assert_string_equal(why.text, "step 3: Broken pipe");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fd_adopt__closes_ours_in_a_child_and_no_others),
        cmocka_unit_test(fd_adopt__starts_afresh_in_a_child),
        cmocka_unit_test(fd_adopt__keeps_the_cause_of_a_failure),
        cmocka_unit_test(fd_wait__sees_a_signal_until_it_is_cleared),
        cmocka_unit_test(system__has_no_cancellation_point),
        cmocka_unit_test(fail_errno__names_the_resource_that_ran_out),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
