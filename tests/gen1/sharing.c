/* Up to eight processes on one context. */
#include "base/random.h"
#include "hal_gen1/context.h"

#include "rig.h"

#include <signal.h>
#include <sys/wait.h>

enum { PEERS = 7, ROUNDS = 40, BURST = 5, STOPS = 25, LONG = 4000, FLOWS = 32 };

static void echo_sleepily(struct end *end)
{
    struct pollfd device = { .fd = end->hal->fd, .events = POLLIN };

    for (uint32_t id = 0; id < ROUNDS * BURST;) {
        const struct hal_packet *packet = end_poll(end);

        if (packet) {
            assert_packet(packet, id, id * 61 % LONG);
            if (++id % BURST == 0)
                end_send(end, id, 0);
            continue;
        }
        uint64_t allowed = end->hal->ops->prepare_sleep(end->hal);

        fd_wait(&device, 1, allowed);
    }
}

static void sharing__eight_get_their_own_packets_in_order(void **state)
{
    uint64_t locators[PEERS];
    pid_t peers[PEERS];
    struct end end;

    (void)state;
    end_open(&end);
    for (int i = 0; i < PEERS; i++)
        peers[i] = peer_start(&end, echo_sleepily, &locators[i]);
    for (uint32_t id = 0; id < ROUNDS * BURST; id++) {
        for (int i = 0; i < PEERS; i++) {
            end_aim(&end, locators[i]);
            end_send(&end, id, id * 61 % LONG);
        }
        for (int i = 0; (id + 1) % BURST == 0 && i < PEERS; i++)
            end_expect(&end, id + 1, 0);
    }
    for (int i = 0; i < PEERS; i++)
        peer_finish(peers[i]);
    end_close(&end);
}

static void sharing__a_relayed_packet_still_wakes_its_sleeper(void **state)
{
    struct end a, b;

    (void)state;
    pair_open(&a, &b);
    struct pollfd device = { .fd = b.hal->fd, .events = POLLIN };

    for (uint32_t id = 0; id < 100; id++) {
        assert_null(end_poll(&a));
        assert_true(b.hal->ops->prepare_sleep(b.hal) > 0);
        assert_int_equal(poll(&device, 1, 0), 0);
        end_aim(&a, b.hal->locator);
        end_send(&a, id, 8);
        end_aim(&a, a.hal->locator);
        end_send(&a, id, 0);
        end_expect(&a, id, 0);
        assert_int_equal(poll(&device, 1, 0), 1);
        end_expect(&b, id, 8);
    }
    pair_close(&a, &b);
}

static void sharing__an_abandoned_lease_is_taken_over(void **state)
{
    struct end a, b;

    (void)state;
    pair_open(&a, &b);
    atomic_store(&gen1_of(a.hal)->shared->lease, clock_now());
    pair_check(&a, &b, 3);
    pair_close(&a, &b);
}

static void sharing__flows_are_not_given_twice(void **state)
{
    static struct hal_region regions[FLOWS];
    uint8_t *pages = pages_map(LARGEST);
    struct end ends[8];
    uint32_t seen = 0, count = 0;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
        struct hal_region spare;

        end_open(&ends[i]);
        struct hal *hal = ends[i].hal;

        for (int held = 0; held < 4; held++, count++) {
            assert_true(
                hal->ops->region_open(hal, pages + count * HAL_PAGE, HAL_PAGE, &regions[count]));
            seen |= 1U << regions[count].flow;
        }
        if (count == FLOWS)
            assert_false(hal->ops->region_open(hal, pages + count * HAL_PAGE, HAL_PAGE, &spare));
    }
    assert_int_equal(seen, UINT32_MAX);
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
        end_close(&ends[i]);
}

/* Spends its time writing blocks and relaying, until it is killed or its bound is reached. */
static void keep_busy(struct end *end)
{
    end_aim(end, end->hal->locator);
    for (uint64_t limit = deadline(), id = 0; clock_now() < limit; id++) {
        const struct hal_packet *packet;

        if (!end_try_send(end, id, LONG))
            end_idle(end, NEVER);
        while ((packet = end_poll(end))) {
            if (packet->status != HAL_PAYLOAD_LOST)
                assert_packet(packet, packet->header->word[0], LONG);
        }
    }
}

/* Packets may be lost or late meanwhile, but all must be sound, and @count must get through. */
static void get_through(struct end *end, uint32_t *id, unsigned count)
{
    for (uint64_t limit = deadline(), resend = 0; count; end_idle(end, limit)) {
        const struct hal_packet *packet;

        if (clock_now() >= resend && end_try_send(end, *id, LONG))
            resend = clock_now() + 10 * MILLISECOND;
        while (count && (packet = end_poll(end))) {
            if (packet->status == HAL_PAYLOAD_LOST)
                continue;
            assert_packet(packet, packet->header->word[0], LONG);
            if (packet->header->word[0] == *id) {
                ++*id;
                count--;
                resend = 0;
            }
        }
    }
}

static void assert_ends_by(pid_t peer, int signal)
{
    int status;

    assert_int_equal(waitpid(peer, &status, WUNTRACED), peer);
    assert_int_equal(WIFSTOPPED(status) ? WSTOPSIG(status) : WTERMSIG(status), signal);
}

static void sharing__a_stopped_sharer_holds_nobody_up(void **state)
{
    uint64_t locator, random = 1;
    struct end end;
    uint32_t id = 0;

    (void)state;
    end_open(&end);
    end_aim(&end, end.hal->locator);
    pid_t peer = peer_start(&end, keep_busy, &locator);

    for (int i = 0; i < STOPS; i++) {
        fd_wait(NULL, 0, random_next(&random) % (2 * MILLISECOND));
        kill(peer, SIGSTOP);
        assert_ends_by(peer, SIGSTOP);
        get_through(&end, &id, 20);
        kill(peer, SIGCONT);
        get_through(&end, &id, 2);
    }
    kill(peer, SIGKILL);
    assert_ends_by(peer, SIGKILL);
    get_through(&end, &id, 20);
    end_close(&end);
}

/* The model kills the peer in mid-packet.  A halt then gives the ring back. */
static void killed__writer_holds_nobody_up(void **state)
{
    struct end end, heir;
    uint64_t locator;
    uint32_t id = 0;

    (void)state;
    end_open(&end);
    end_aim(&end, end.hal->locator);
    assert_ends_by(peer_start(&end, keep_busy, &locator), SIGKILL);
    get_through(&end, &id, 200);
    assert_true(end.hal->issued > 0);

    end_open(&heir);
    assert_int_equal(heir.hal->locator, locator);
    end_aim(&heir, locator);
    get_through(&heir, &id, 20);
    end_close(&heir);

    inject(&end, "halt");
    get_through(&end, &id, 20);
    uint64_t issued = end.hal->issued;

    get_through(&end, &id, 200);
    assert_int_equal(end.hal->issued, issued);
    end_close(&end);
}

static const struct CMUnitTest tests[] = {
    cmocka_unit_test(sharing__eight_get_their_own_packets_in_order),
    cmocka_unit_test(sharing__a_relayed_packet_still_wakes_its_sleeper),
    cmocka_unit_test(sharing__an_abandoned_lease_is_taken_over),
    cmocka_unit_test(sharing__flows_are_not_given_twice),
    cmocka_unit_test(sharing__a_stopped_sharer_holds_nobody_up),
    cmocka_unit_test(killed__writer_holds_nobody_up),
};

const struct cases sharing_cases = { tests, ARRAY_SIZE(tests) };
