/* What plain memory hides: the order of stores to the PIO ring, and the fences after them.
 *
 * The code runs one instruction at a time, and writes to a decoy of the ring.  After each
 * instruction, whatever has appeared there is noted, passed on to the model, and wiped. */
#include "hal_gen1/context.h"

#include "rig.h"

#include <signal.h>
#include <stdio.h>
#include <ucontext.h>

enum { RING_BLOCKS = 32, QWORDS = BLOCK / 8, RING_QWORDS = RING_BLOCKS * QWORDS };
enum { TRAP_FLAG = 0x100, START_ALIAS = 0, PLAIN = 1 };

#define UNWRITTEN UINT64_C(0xa5a5a5a5a5a5a5a5)

static alignas(BLOCK) volatile uint64_t decoy[2][RING_QWORDS];
static volatile uint64_t *ring[2];

/* A letter for each event: S or B, a block is complete in the start alias or in the body; F, a
 * fence; U, a mutex is unlocked; !, a qword is stored out of turn, twice or in pieces. */
static volatile struct {
    bool is_on;
    unsigned next_qword, length;
    char text[64];
} trace;

static struct end a, b;

#define IN_HANDLER __attribute__((no_sanitize("address", "undefined", "thread")))

IN_HANDLER static void note(char event)
{
    if (trace.length < sizeof(trace.text) - 1)
        trace.text[trace.length++] = event;
}

IN_HANDLER static void note_stores(int alias)
{
    for (unsigned i = 0; i < RING_QWORDS; i++) {
        if (decoy[alias][i] == UNWRITTEN)
            continue;
        if (i != trace.next_qword)
            note('!');
        else if (i % QWORDS == QWORDS - 1)
            note(alias == START_ALIAS ? 'S' : 'B');
        trace.next_qword = (i + 1) % RING_QWORDS;
        ring[alias][i] = decoy[alias][i];
        decoy[alias][i] = UNWRITTEN;
    }
}

IN_HANDLER static void after_instruction(int number, siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const uint8_t *next = (const uint8_t *)registers[REG_RIP]; /* NOLINT(*-no-int-to-ptr) */

    (void)number, (void)info;
    note_stores(START_ALIAS);
    note_stores(PLAIN);
    if (next[0] == 0x0f && next[1] == 0xae && next[2] == 0xf8)
        note('F');
    if ((uintptr_t)next == (uintptr_t)pthread_mutex_unlock)
        note('U');
    registers[REG_EFL] = (registers[REG_EFL] & ~TRAP_FLAG) | (trace.is_on ? TRAP_FLAG : 0);
}

static void trace_start(void)
{
    trace.length = 0;
    trace.is_on = true;
    raise(SIGTRAP);
}

static const char *trace_end(void)
{
    static char text[sizeof(trace.text)];

    trace.is_on = false;
    for (unsigned i = 0; i < sizeof(text); i++)
        text[i] = i < trace.length ? trace.text[i] : '\0';
    return text;
}

static int open_pair(void **state)
{
    (void)state;
    pair_open(&a, &b);
    return 0;
}

static int close_pair(void **state)
{
    (void)state;
    pair_close(&a, &b);
    return 0;
}

static struct gen1 *divert_ring(void)
{
    struct sigaction action = { .sa_sigaction = after_instruction, .sa_flags = SA_SIGINFO };
    struct gen1 *gen1 = gen1_of(a.hal);

#ifdef __SANITIZE_THREAD__
    skip(); /* its runtime cannot be interrupted at every instruction */
#endif
    assert_int_equal(gen1->pio.blocks, RING_BLOCKS);
    assert_return_code(sigaction(SIGTRAP, &action, NULL), 0);
    for (unsigned i = 0; i < RING_QWORDS; i++)
        decoy[START_ALIAS][i] = decoy[PLAIN][i] = UNWRITTEN;
    ring[START_ALIAS] = (volatile void *)gen1->pio.start_alias;
    ring[PLAIN] = (volatile void *)gen1->pio.ring;
    gen1->pio.start_alias = (volatile uint8_t *)decoy[START_ALIAS];
    gen1->pio.ring = (volatile uint8_t *)decoy[PLAIN];
    trace.next_qword = 0;
    return gen1;
}

static const char *trace_send(uint32_t id, uint32_t length)
{
    struct hal_header header = header_for(id);
    const uint8_t *payload = pattern(id);

    trace_start();
    bool sent = a.hal->ops->send(a.hal, a.route, &header, length ? payload : NULL, length);
    const char *text = trace_end();

    assert_true(sent);
    return text;
}

/* A fence comes before the credits are read.  A sharer has another before it lets a reset in. */
static void stores__fill_each_block_once_and_in_order(void **state)
{
    static const struct {
        uint32_t length;
        const char *blocks;
    } packets[] = { { 0, "S" }, { 1, "SB" }, { 64, "SB" }, { 250, "SBBBB" }, { 0, "S" } };
    struct gen1 *gen1 = divert_ring();

    (void)state;
    for (uint32_t id = 0; id < 8 * ARRAY_SIZE(packets); id++) {
        uint32_t length = packets[id % ARRAY_SIZE(packets)].length;
        uint32_t end = gen1->pio.offset + BLOCK + ALIGN_UP(length, BLOCK);
        char wanted[sizeof(trace.text)];

        snprintf(wanted, sizeof(wanted), "%s%s%s", end >= gen1->pio.limit ? "F" : "",
                 packets[id % ARRAY_SIZE(packets)].blocks, gen1->sharers ? "FU" : "");
        gen1->pio.copy = gen1_choose_copy(8 << id / ARRAY_SIZE(packets) % 4);
        assert_string_equal(trace_send(id, length), wanted);
        end_expect(&b, id, length);
    }
}

static void stores__are_fenced_before_a_poll_a_sleep_or_a_reset(void **state)
{
    struct gen1 *gen1 = divert_ring();

    (void)state;
    trace_start();
    a.hal->ops->receive(a.hal, a.received, 1);
    assert_string_equal(trace_end(), gen1->sharers ? "" : "F"); /* a sharer leaves none pending */
    trace_start();
    a.hal->ops->prepare_sleep(a.hal);
    assert_string_equal(trace_end(), "F");
    trace_start();
    gen1_pio_close(gen1);
    assert_string_equal(trace_end(), "F");
}

static gen1_block_copy *real_copy;

/* Between the first block of b's packet and the second, the context halts and a looks after it. */
static void copy_and_halt(volatile void *to, const void *from, size_t blocks)
{
    real_copy(to, from, blocks);
    gen1_of(b.hal)->pio.copy = real_copy;
    inject(&a, "halt");
    for (int i = 0; i < 10; i++)
        end_idle(&a, NEVER);
}

static void writer__in_mid_packet_is_waited_for_by_a_reset(void **state)
{
    struct gen1 *gen1 = gen1_of(a.hal);

    (void)state;
    real_copy = gen1_of(b.hal)->pio.copy;
    gen1_of(b.hal)->pio.copy = copy_and_halt;
    assert_true(end_try_send(&b, 0, 200));
    assert_int_equal(atomic_load(&gen1->shared->resets), 0);
    assert_true(gen1_is_halted(gen1));
    assert_true(gen1_pio_written(gen1) & COUNT_CLOSED);
    for (uint64_t limit = deadline(); !atomic_load(&gen1->shared->resets);)
        end_idle(&a, limit);
    end_idle(&a, NEVER);
    pair_check(&a, &b, 20);
}

#define WITH_PAIR(test) cmocka_unit_test_setup_teardown(test, open_pair, close_pair)

static const struct CMUnitTest tests[] = {
    WITH_PAIR(stores__fill_each_block_once_and_in_order),
    WITH_PAIR(stores__are_fenced_before_a_poll_a_sleep_or_a_reset),
    WITH_PAIR(writer__in_mid_packet_is_waited_for_by_a_reset),
};

const struct cases store_cases = { tests, ARRAY_SIZE(tests) };
