/* Recoveries that meet another fault or error.  The contexts here only receive, so no stalled ring
 * tells them of a freeze that they missed.  Their peer has an adapter of its own. */
#include "hal_gen1/context.h"
#include "hal_gen1/gen1.h"

#include "rig.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

/* More packets than there are sequence numbers in the header queue. */
enum { ENOUGH = 3 * RHF_SEQUENCES, STRUCK_ROUNDS = 16, LOST_IN_THE_OTHER_TABLE = 13 };

#define RECOVERY_DEADLINE (20 * SECOND)

/* The first receives.  If contexts are shared, the second is its sharer. */
static struct end ends[2];
static unsigned end_count;
static pid_t peer;

/* A recovery has a step before each of its calls to the driver, and one after. */
static struct {
    int steps_to_freeze; /* 0 for never */
    int reset_error;
    uint64_t error_until;
    unsigned resets;
    int starts_to_death; /* of the calling thread; 0 for never */
    unsigned unit_offset;
} script;

static void take_step(void)
{
    if (script.steps_to_freeze && !--script.steps_to_freeze)
        inject(&ends[0], "freeze");
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
int __real_ioctl(int fd, unsigned long request, ...);
int __wrap_ioctl(int fd, unsigned long request, void *argument);

__attribute__((used)) int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
    if (request == HFI1_IOCTL_CTXT_INFO) {
        int result = __real_ioctl(fd, request, argument);

        ((struct hfi1_ctxt_info *)argument)->unit += script.unit_offset;
        return result;
    }
    if (request != HFI1_IOCTL_ACK_EVENT && request != HFI1_IOCTL_CTXT_RESET &&
        request != HFI1_IOCTL_RECV_CTRL)
        return __real_ioctl(fd, request, argument);
    if (request == HFI1_IOCTL_CTXT_RESET && clock_now() < script.error_until) {
        errno = script.reset_error;
        return -1;
    }
    script.resets += request == HFI1_IOCTL_CTXT_RESET;
    take_step();
    int result = __real_ioctl(fd, request, argument), error = errno;

    if (request == HFI1_IOCTL_RECV_CTRL && script.starts_to_death && !--script.starts_to_death)
        pthread_exit(NULL);
    take_step();
    errno = error;
    return result;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void send_steadily(struct end *end)
{
    for (uint32_t id = 0;; id++) {
        end_send(end, id, id % 100);
        fd_wait(NULL, 0, MILLISECOND);
    }
}

static bool is_quiet(struct end *end)
{
    struct gen1 *gen1 = gen1_of(end->hal);

    return !load_relaxed(gen1->events) && !gen1_is_halted(gen1) &&
           !(gen1_pio_written(gen1) & COUNT_CLOSED);
}

/* Looks after the first @count ends until enough packets have come with no sign of trouble. */
static void hear_peer(unsigned count)
{
    uint64_t limit = clock_now() + RECOVERY_DEADLINE;

    for (unsigned heard = 0; heard < ENOUGH;) {
        for (unsigned i = count; i--;) {
            for (const struct hal_packet *packet; (packet = end_poll(&ends[i])); heard++)
                assert_packet(packet, packet->header->word[0], packet->header->word[0] % 100);
            if (!is_quiet(&ends[i]))
                heard = 0;
            end_idle(&ends[i], limit);
            assert_false(ends[i].events & HAL_EVENT_DEAD);
        }
    }
}

static void hear_self(unsigned count)
{
    static uint32_t id = 1U << 31;
    struct end *end = &ends[0];
    uint64_t limit = clock_now() + RECOVERY_DEADLINE, resend = 0;

    id++;
    for (bool heard = false; !heard;) {
        if (clock_now() >= resend && end_try_send(end, id, id % 100))
            resend = clock_now() + 50 * MILLISECOND;
        for (const struct hal_packet *packet; (packet = end_poll(end));)
            heard |= packet->header->word[0] == id;
        for (unsigned i = 0; i < count; i++)
            end_idle(&ends[i], limit);
    }
}

/* It sends only once it has been seen to receive, and needs no stall to start that either. */
static void assert_recovers(unsigned count)
{
    hear_peer(count);
    assert_true(ends[0].events & HAL_EVENT_RESET);
    hear_self(count);
    assert_int_equal(gen1_of(ends[0].hal)->watch.stalls, 0);
    ends[0].events = 0;
}

static int set_up(void **state)
{
    uint64_t locator;

    (void)state;
    memset(&script, 0, sizeof(script));
    end_open(&ends[0]);
    peer = peer_start(&ends[0], send_steadily, &locator);
    end_aim(&ends[0], ends[0].hal->locator);
    end_count = gen1_of(ends[0].hal)->sharers ? 2 : 1;
    if (end_count == 2) {
        end_open(&ends[1]);
        end_aim(&ends[1], locator);
    }
    hear_peer(end_count);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    kill(peer, SIGKILL);
    assert_int_equal(waitpid(peer, NULL, 0), peer);
    while (end_count)
        end_close(&ends[--end_count]);
    return 0;
}

static void freeze_again_at_each_step(bool halted)
{
    int step = 0;

    do {
        script.steps_to_freeze = ++step;
        if (halted)
            inject(&ends[0], "halt");
        inject(&ends[0], "freeze");
        assert_recovers(end_count);
    } while (!script.steps_to_freeze);
    assert_true(step > 4);
}

static void second__freeze_at_each_step(void **state)
{
    (void)state;
    freeze_again_at_each_step(false);
}

static void halted__context_is_frozen_again_at_each_step(void **state)
{
    (void)state;
    freeze_again_at_each_step(true);
}

static void struck__by_the_model_at_any_step(void **state)
{
    (void)state;
    for (int round = 0; round < STRUCK_ROUNDS; round++) {
        if (round % 2)
            inject(&ends[0], "halt");
        inject(&ends[0], round % 4 < 3 ? "freeze" : "link-drop");
        assert_recovers(end_count);
    }
}

/* The second sharer resets the context, while the first has yet to look at its event. */
static void reset_by_sharer(void)
{
    inject(&ends[0], "freeze");
    for (uint64_t limit = deadline(); !(ends[1].events & HAL_EVENT_RESET);) {
        end_poll(&ends[1]); /* it relays the first one's packets */
        end_idle(&ends[1], limit);
    }
}

static void resetter__spares_the_others_a_reset(void **state)
{
    (void)state;
    reset_by_sharer();
    for (uint64_t until = clock_now() + SECOND; clock_now() < until;)
        hear_peer(2);
    assert_int_equal(script.resets, 1);
}

static void resetter__stops_before_a_second_freeze(void **state)
{
    (void)state;
    reset_by_sharer();
    inject(&ends[0], "freeze");
    assert_recovers(1);
}

static void *serve_both(void *unused)
{
    for (uint64_t limit = clock_now() + RECOVERY_DEADLINE; clock_now() < limit;) {
        for (unsigned i = 2; i--;) {
            end_poll(&ends[i]);
            end_idle(&ends[i], NEVER);
        }
    }
    return unused;
}

/* A thread that ends with the resetter's lock stands for a process that dies. */
static void resetter__dies_while_it_restarts_receive(void **state)
{
    struct end *survivor = &ends[1];
    pthread_t thread;

    (void)state;
    script.starts_to_death = 4;
    inject(&ends[0], "halt");
    inject(&ends[0], "freeze");
    assert_int_equal(pthread_create(&thread, NULL, serve_both, NULL), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(script.starts_to_death, 0);
    end_aim(survivor, survivor->hal->locator);
    for (uint64_t limit = deadline(); !end_poll(survivor);) {
        end_try_send(survivor, 1, 0);
        end_idle(survivor, limit);
    }
}

static void resetter__leaves_after_a_second_freeze(void **state)
{
    (void)state;
    reset_by_sharer();
    inject(&ends[0], "freeze");
    end_close(&ends[--end_count]);
    assert_recovers(1);
}

/* The reset does not wait for the thaw then, and the driver has yet to stop receive. */
static void slow__freeze_of_a_halted_context(void **state)
{
    (void)state;
    inject(&ends[0], "halt");
    inject(&ends[0], "freeze");
    assert_recovers(end_count);
}

/* A wait in the driver that a signal ends gives ENOLCK, as when nothing is to be reset. */
static void slow__freeze_under_a_hail_of_signals(void **state)
{
    (void)state;
    script.reset_error = ENOLCK;
    script.error_until = clock_now() + 150 * MILLISECOND; /* before the thaw */
    inject(&ends[0], "freeze");
    assert_recovers(end_count);
}

static void slow__freeze_refuses_sdma_only_while_it_lasts(void **state)
{
    struct hal_header header = header_for(0);
    struct hal_bulk bulk = { &header, pattern(0), 4096, 4096, 0 };
    struct end end;

    (void)state;
    end_open(&end);
    end_aim(&end, end.hal->locator);
    inject(&end, "freeze");
    for (uint32_t i = 0; i < 2 * SDMA_IN_FLIGHT_MAX; i++)
        end.hal->ops->send_bulk(end.hal, end.route, &bulk);
    for (uint64_t limit = deadline(); !is_quiet(&end); end_idle(&end, limit))
        end_poll(&end);
    end_await_release(&end);
    uint64_t issued = end.hal->issued;

    header = header_for(1);
    bulk.data = pattern(1);
    assert_true(end.hal->ops->send_bulk(end.hal, end.route, &bulk));
    assert_int_equal(end.hal->issued, issued + 1);
    while (end_await(&end)->header->word[0] != 1)
        continue;
    assert_packet(&end.received[end.received_used - 1], 1, 4096);
    end_close(&end);
}

/* The driver gives ETIME if the chip is slow to show the halt. */
static void passing__error_of_a_reset(void **state)
{
    (void)state;
    inject(&ends[0], "halt");
    script.reset_error = ETIME;
    script.error_until = clock_now() + 20 * MILLISECOND;
    assert_recovers(end_count);
}

/* No such level is configured for a while, as when the fabric manager is at work. */
static void passing__loss_of_the_service_level(void **state)
{
    struct gen1 *gen1 = gen1_of(ends[0].hal);

    (void)state;
    gen1->service_level = LOST_IN_THE_OTHER_TABLE;
    inject(&ends[0], "sl-change");
    inject(&ends[0], "lmc-change");
    hear_peer(1);
    assert_false(ends[0].events & HAL_EVENT_ROUTES);
    inject(&ends[0], "sl-change");
    end_await_events(&ends[0], HAL_EVENT_ROUTES);
}

static void await_failure(void)
{
    for (uint64_t limit = clock_now() + RECOVERY_DEADLINE; !(ends[0].events & HAL_EVENT_DEAD);) {
        end_poll(&ends[0]);
        end_idle(&ends[0], limit);
    }
}

static void lasting__error_of_a_reset_fails_the_context(void **state)
{
    (void)state;
    script.reset_error = ETIME;
    script.error_until = NEVER;
    inject(&ends[0], "halt");
    await_failure();
}

static void lasting__loss_of_the_service_level_fails_the_context(void **state)
{
    struct gen1 *gen1 = gen1_of(ends[0].hal);

    (void)state;
    gen1->service_level = LOST_IN_THE_OTHER_TABLE;
    inject(&ends[0], "sl-change");
    while (!gen1->watch.level_lost_at)
        hear_peer(1);
    gen1->watch.level_lost_at -= 10 * SECOND; /* as if it had lasted that long */
    await_failure();
}

/* As by docker run --device /dev/hfi1_1:/dev/hfi1_0. */
static void renamed__device_node_is_refused(void **state)
{
    struct hal *rails[HAL_MAX_RAILS];
    struct config config;
    struct failure why;
    unsigned count;

    (void)state;
    config_preset(&config);
    script.unit_offset = 1;
    enum status error = gen1_open(&config, (uint8_t[16]){ 1 }, rails, &count, &why);

    script.unit_offset = 0;
    assert_int_equal(error, STATUS_NO_DEVICE);
    assert_non_null(strstr(why.text, "its own name"));
}

/* Reading the tail register is slow, so it must last only if the chip leaves no choice. */
static void sequence__is_followed_after_a_freeze_if_the_chip_writes_it(void **state)
{
    const char *expected = getenv("EXPECT");

    (void)state;
    for (int i = 0; i < 2; i++) {
        inject(&ends[0], "freeze");
        assert_recovers(end_count);
        assert_string_equal(gen1_of(ends[0].hal)->queue.tail ? "tail" : "sequence", expected);
    }
}

#define WITH_PEER(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

static const struct CMUnitTest tests[] = {
    WITH_PEER(second__freeze_at_each_step),
    WITH_PEER(halted__context_is_frozen_again_at_each_step),
    WITH_PEER(struck__by_the_model_at_any_step),
    WITH_PEER(resetter__spares_the_others_a_reset),
    WITH_PEER(resetter__stops_before_a_second_freeze),
    WITH_PEER(resetter__leaves_after_a_second_freeze),
    WITH_PEER(slow__freeze_of_a_halted_context),
    WITH_PEER(slow__freeze_under_a_hail_of_signals),
    cmocka_unit_test(slow__freeze_refuses_sdma_only_while_it_lasts),
    WITH_PEER(passing__error_of_a_reset),
    WITH_PEER(passing__loss_of_the_service_level),
    WITH_PEER(resetter__dies_while_it_restarts_receive),
    WITH_PEER(lasting__error_of_a_reset_fails_the_context),
    WITH_PEER(lasting__loss_of_the_service_level_fails_the_context),
    cmocka_unit_test(renamed__device_node_is_refused),
    WITH_PEER(sequence__is_followed_after_a_freeze_if_the_chip_writes_it),
};

const struct cases freeze_cases = { tests, ARRAY_SIZE(tests) };
