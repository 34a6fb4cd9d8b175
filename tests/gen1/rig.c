#include "hal_gen1/context.h"

#include "rig.h"

#include "base/random.h"

#include <err.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATTERN_STARTS = 4099 };

void end_open(struct end *end)
{
    static const uint8_t job_key[16] = "a job of tests";
    struct hal *rails[HAL_MAX_RAILS];
    struct config config;
    struct failure why;
    unsigned count = 0;

    if (config_read(&config, &why) || gen1_open(&config, job_key, rails, &count, &why))
        errx(1, "%s", why.text);
    assert_int_equal(count, 1);
    *end = (struct end){ .hal = rails[0] };
}

void end_aim(struct end *end, uint64_t peer)
{
    end->peer = peer;
    end->route = end->hal->ops->route(end->hal, peer, 0, 0);
}

void end_close(struct end *end)
{
    end->hal->ops->close(end->hal);
}

void pair_open(struct end *a, struct end *b)
{
    end_open(a);
    end_open(b);
    end_aim(a, b->hal->locator);
    end_aim(b, a->hal->locator);
}

void pair_close(struct end *a, struct end *b)
{
    end_close(a);
    end_close(b);
}

pid_t peer_start(const struct end *end, void (*body)(struct end *), uint64_t *locator)
{
    int ends[2];

    assert_return_code(pipe(ends), 0);
    fflush(NULL);
    pid_t peer = fork();

    assert_return_code(peer, 0);
    if (!peer) {
        struct end own;

        setenv("CMOCKA_TEST_ABORT", "1", 1);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        end_open(&own);
        end_aim(&own, end->hal->locator);
        assert_int_equal(write(ends[1], &own.hal->locator, 8), 8);
        body(&own);
        end_close(&own);
        _exit(0);
    }
    close(ends[1]);
    assert_int_equal(read(ends[0], locator, 8), 8);
    close(ends[0]);
    return peer;
}

void peer_finish(pid_t peer)
{
    int status;

    assert_int_equal(waitpid(peer, &status, 0), peer);
    assert_int_equal(status, 0);
}

uint64_t deadline(void)
{
    return clock_now() + 60 * SECOND;
}

void end_idle(struct end *end, uint64_t limit)
{
    uint64_t now = clock_now();
    unsigned events = end->hal->ops->service(end->hal, now);

    if (events & HAL_EVENT_ROUTES)
        end_aim(end, end->peer);
    end->events |= events;
    assert_true(now < limit);
    sched_yield();
}

const struct hal_packet *end_poll(struct end *end)
{
    if (end->received_used == end->received_count) {
        end->received_count = end->hal->ops->receive(end->hal, end->received, END_BATCH);
        end->received_used = 0;
    }
    return end->received_used < end->received_count ? &end->received[end->received_used++] : NULL;
}

const struct hal_packet *end_await(struct end *end)
{
    const struct hal_packet *packet;

    for (uint64_t limit = deadline(); !(packet = end_poll(end));)
        end_idle(end, limit);
    return packet;
}

void end_await_events(struct end *end, unsigned events)
{
    for (uint64_t limit = deadline(); (end->events & events) != events;)
        end_idle(end, limit);
    end->events = 0;
}

void end_await_release(struct end *end)
{
    for (uint64_t limit = deadline(); end->hal->released != end->hal->issued;) {
        assert_int_equal(end->hal->ops->receive(end->hal, end->received, 0), 0);
        end_idle(end, limit);
    }
}

struct hal_header header_for(uint32_t id)
{
    struct hal_header header = { .opcode = OPCODE_EAGER, .word = { id } };
    uint64_t random = id;

    /* The device must write over these. */
    header_set_cookie(&header, random_next(&random));
    header.sender = random_next(&random);
    header.kdeth = random_next(&random) & KDETH_SOFTWARE;
    header_set_psn(&header, id % (1 << 20), id % 2);
    for (unsigned i = 1; i < HAL_HEADER_WORDS; i++)
        header.word[i] = random_next(&random);
    return header;
}

const uint8_t *pattern(uint32_t id)
{
    static uint8_t bytes[LARGEST + PATTERN_STARTS];
    static uint64_t random;

    if (!random) {
        for (size_t i = 0; i < sizeof(bytes); i++)
            bytes[i] = random_next(&random);
    }
    return bytes + id % PATTERN_STARTS;
}

void assert_packet(const struct hal_packet *packet, uint32_t id, uint32_t length)
{
    struct hal_header sent = header_for(id);

    assert_int_equal(packet->status, HAL_RECEIVED);
    assert_int_equal(packet->header->word[0], id);
    assert_int_equal(packet->header->opcode, sent.opcode);
    assert_int_equal(packet->header->psn, sent.psn);
    assert_int_equal(packet->header->kdeth & KDETH_SOFTWARE, sent.kdeth);
    assert_memory_equal(packet->header->word, sent.word, sizeof(sent.word));
    assert_int_equal(packet->length, ALIGN_UP(length, 4));
    assert_true(!length || !memcmp(packet->payload, pattern(id), length));
    for (uint32_t i = length; i < packet->length; i++)
        assert_int_equal(packet->payload[i], 0);
}

bool end_try_send(struct end *end, uint32_t id, uint32_t length)
{
    struct hal_header header = header_for(id);

    return end->hal->ops->send(end->hal, end->route, &header, length ? pattern(id) : NULL, length);
}

void end_send(struct end *end, uint32_t id, uint32_t length)
{
    for (uint64_t limit = deadline(); !end_try_send(end, id, length);)
        end_idle(end, limit);
}

void end_expect(struct end *end, uint32_t id, uint32_t length)
{
    const struct hal_packet *packet = end_await(end);

    assert_packet(packet, id, length);
    assert_true(end->hal->ops->is_from(end->hal, packet, end->peer));
}

void pair_check(struct end *a, struct end *b, unsigned count)
{
    for (uint32_t id = 0; id < count; id++) {
        uint32_t length = id * 997 % a->hal->caps.short_mtu;

        end_send(a, id, length);
        end_expect(b, id, length);
        end_send(b, id, length);
        end_expect(a, id, length);
    }
}

void end_send_expected(struct end *end, const struct hal_region *region, uint32_t id,
                       uint32_t offset, uint32_t length, uint32_t sequence, uint32_t fragment)
{
    struct hal_header header = { .opcode = OPCODE_EXPECTED };

    for (uint64_t limit = deadline(); length; end_idle(end, limit)) {
        struct hal_bulk bulk = { &header, pattern(id) + offset, length, fragment, 0 };

        header_set_psn(&header, sequence, true);
        header.word[HAL_OFFSET_WORD] = offset;
        uint32_t taken = end->hal->ops->send_expected(end->hal, end->route, &bulk, region, offset);
        uint32_t tid_end = 0;

        length -= taken;
        for (const uint32_t *tid = region->tids; taken; sequence++) {
            while (tid_end <= offset)
                tid_end += hal_tid_bytes(*tid++);
            uint32_t bytes = MIN(MIN(taken, fragment), tid_end - offset);

            offset += bytes;
            taken -= bytes;
        }
    }
}

uint8_t *pages_map(size_t length)
{
    void *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    assert_ptr_not_equal(pages, MAP_FAILED);
    return pages;
}

void inject(const struct end *end, const char *event)
{
    char model[] = PSM2_MODEL, option[] = "--inject", where[64];
    pid_t child;

    snprintf(where, sizeof(where), "%s@%u", event, gen1_of(end->hal)->port.lid);
    assert_int_equal(
        posix_spawn(&child, model, NULL, NULL, (char *[]){ model, option, where, NULL }, environ),
        0);
    peer_finish(child);
}
