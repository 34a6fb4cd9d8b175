/* TIDs, their invalidation, and TID flows. */
#include "scenario.h"

#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#define ARMED (BIT(32) | BIT(33) | BIT(34) | BIT(35) | BIT(37) | BIT(38))
enum { FLOW = 5, GENERATION = 9, SUPPRESS = 1 << 29 };

static struct client me;
static uint8_t data[4 * PAGE];
static uint8_t *buffer;
static uint32_t tid;

static volatile uint64_t *flow(void)
{
    return &me.registers[FLOW_TABLE + FLOW];
}

static void prepare(void)
{
    client_open(&me);
    fill_pattern(data, sizeof(data));
    buffer = pages_map(4);
    tid = tid_for_page(&me, buffer);
    *flow() = ARMED | GENERATION << 11;
}

static struct head flow_head(unsigned generation, unsigned sequence)
{
    struct head head = head_for(&me, &me, 64);

    head.bth[1] |= htobe32(FLOW << 11);
    head.bth[2] = htobe32(generation << 11 | sequence);
    head.kdeth |= SUPPRESS;
    return head;
}

/* Sends 64 bytes, to the place that the sequence number gives. */
static void send_expected(unsigned generation, unsigned sequence, uint64_t pbc_bits)
{
    struct head head = flow_head(generation, sequence);

    head.pbc |= pbc_bits;
    head_aim(&head, tid, sequence * 64);
    pio_send(&me, &head, data, 64);
    pio_flush(&me);
}

static bool is_placed(size_t sequence)
{
    return memcmp(buffer + sequence * 64, data, 64) == 0;
}

static unsigned next_error_code(void)
{
    return BITS(client_receive(&me).rhf, 58, 56);
}

SCENARIO(flow_errors, "", "suppressed_headers=2 flow_sequence_errors=2 flow_generation_errors=1")
{
    prepare();
    send_expected(GENERATION, 0, 0);
    REQUIRE(is_placed(0) && !client_has_arrival(&me) && BITS(*flow(), 10, 0) == 1);
    send_expected(GENERATION - 1, 3, 0);
    REQUIRE(next_error_code() == 4 && !is_placed(3) && *flow() & BIT(38));
    send_expected(GENERATION, 2, 0);
    REQUIRE(next_error_code() == 2 && is_placed(2) && *flow() & BIT(37));
    send_expected(GENERATION, 1, 0);
    REQUIRE(next_error_code() == 2 && BITS(*flow(), 10, 0) == 1);
    /* The very bits that the word now shows. */
    *flow() = ARMED | GENERATION << 11 | 1;
    send_expected(GENERATION, 1, 0);
    REQUIRE(!client_has_arrival(&me) && BITS(*flow(), 38, 37) == 0);
}

SCENARIO(fecn_makes_expected_eager, "", "tid_packets=0")
{
    prepare();
    send_expected(GENERATION, 0, BIT(22));

    struct arrival arrival = client_receive(&me);
    REQUIRE(arrival.type == 1 && memcmp(arrival.payload, data, 64) == 0);
    REQUIRE(be32toh(arrival.head.bth[1]) & BIT(31) && BITS(*flow(), 10, 0) == 0);
}

SCENARIO(no_suppression_without_flag, "--no-hdrsupp", "suppressed_headers=0")
{
    prepare();
    send_expected(GENERATION - 1, 7, 0);
    REQUIRE(next_error_code() == 0 && is_placed(7));
}

static void damage_first_packet(void)
{
    prepare();
    send_expected(GENERATION, 0, 0);
    REQUIRE(client_receive(&me).rhf & BIT(63) && !is_placed(0) && (buffer[0] || buffer[1]));
}

SCENARIO(damage_holds_flow, "--damage 1", "")
{
    damage_first_packet();
    REQUIRE(BITS(*flow(), 10, 0) == 0);
}

SCENARIO(damage_advances_flow, "--damage 1 --damage-advances-flow", "")
{
    damage_first_packet();
    REQUIRE(BITS(*flow(), 10, 0) == 1);
}

SCENARIO(old_generation_fault, "--rhf-flow-generation 1", "fault_rhf_flow_generation=1")
{
    prepare();
    send_expected(GENERATION, 0, 0);
    REQUIRE(next_error_code() == 4 && is_placed(0));
}

SCENARIO(bad_tid_fault, "--bad-tid 1", "forced_bad_tids=1")
{
    prepare();
    send_expected(GENERATION, 0, 0);
    REQUIRE(client_receive(&me).rhf & BIT(59) && !is_placed(0));
}

SCENARIO(overrun_is_a_tid_error, "", "tid_errors=1")
{
    prepare();
    send_expected(GENERATION, PAGE / 64, 0);
    REQUIRE(client_receive(&me).rhf & BIT(59) && !is_placed(PAGE / 64));
}

/* Two entries joined as a pair, then one alone; the sequence wraps on the way. */
static struct arrival split_expected(void)
{
    enum { LENGTH = 3 * PAGE - 100 };
    uint32_t words[2], length = PAGE, count;
    struct sdma request;

    prepare();
    REQUIRE(tid_update(&me, buffer + PAGE, &length, words, &count) == 0 &&
            words[0] == (2 << 20 | 1));
    words[0] = 3 << 20 | 2;
    words[1] = tid_for_page(&me, buffer + 2 * PAGE);
    *flow() = ARMED | GENERATION << 11 | 2046;
    sdma_prepare(&request, flow_head(GENERATION, 2046), data, LENGTH, 3072);
    request.first.info.npkts = 5;
    sdma_expect(&request, words, 2);
    REQUIRE(sdma_submit(&me, &request) == 0);
    AWAIT(me.completions[0].status == COMPLETE);
    return client_receive(&me);
}

SCENARIO(sdma_splits_expected, "", "tid_packets=5 suppressed_headers=4")
{
    struct arrival last = split_expected();

    REQUIRE(last.type == 0 && last.rhf >> 53 == 0 && last.length == 924);
    REQUIRE(be32toh(last.head.bth[2]) == (BIT(31) | GENERATION << 11 | 2));
    REQUIRE(last.head.software[6] == 2 * PAGE + 3072 && !(last.head.kdeth & SUPPRESS));
    REQUIRE(memcmp(buffer, data, 3 * PAGE - 100) == 0 && buffer[3 * PAGE - 100] == 0);
}

SCENARIO(ahg_carries_into_generation, "--sdma-ahg", "flow_generation_errors=3")
{
    REQUIRE(be32toh(split_expected().head.bth[2]) == (GENERATION + 1) << 11);
}

static unsigned read_invalidated(uint32_t *words)
{
    struct hfi1_tid_info info = { .tidlist = (uintptr_t)words };

    REQUIRE(device_call(me.fd, HFI1_IOCTL_TID_INVAL_READ, &info) == 0 && *me.events == 0);
    return info.tidcnt;
}

static void expect_invalidation(void)
{
    uint32_t words[4] = { 0 };

    REQUIRE(*me.events == BIT(5) && read_invalidated(words) == 1 && words[0] == tid);
}

static void map_buffer_again(void)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;

    REQUIRE(mmap(buffer, PAGE, PROT_READ | PROT_WRITE, flags, -1, 0) == buffer);
}

SCENARIO(munmap_invalidates, "", "tid_invalidations=1 tid_errors=1")
{
    prepare();
    munmap(buffer + PAGE, PAGE);
    REQUIRE(*me.events == 0);
    munmap(buffer, PAGE);
    expect_invalidation();
    send_expected(GENERATION, 0, 0);
    REQUIRE(client_receive(&me).rhf & BIT(59) && tid_free(&me, &tid, 1) == 0);
}

SCENARIO(mremap_invalidates, "", "")
{
    prepare();
    REQUIRE(mremap(buffer, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, pages_map(1)) != MAP_FAILED);
    expect_invalidation();
}

/* A sanitizer's allocator keeps freed memory mapped. */
#ifndef SANITIZED
SCENARIO(free_invalidates, "", "")
{
    char *block = malloc(1 << 20);

    client_open(&me);
    tid = tid_for_page(&me, block + 2 * PAGE - (uintptr_t)block % PAGE);
    free(block);
    expect_invalidation();
}
#endif

SCENARIO(old_driver_keeps_entry_live, "--driver linux-5.15", "stale_tid_packets=1")
{
    prepare();
    map_buffer_again();
    expect_invalidation();
    send_expected(GENERATION, 0, 0);
    REQUIRE(!is_placed(0) && !client_has_arrival(&me));
}

SCENARIO(dontneed_loses_data_unseen, "", "stale_tid_packets=1")
{
    prepare();
    REQUIRE(madvise(buffer, PAGE, MADV_DONTNEED) == 0);
    send_expected(GENERATION, 0, 0);
    REQUIRE(!is_placed(0) && !client_has_arrival(&me) && *me.events == 0);
}

static uint32_t mapped_length, mapped_count;

static int update(void *start, unsigned pages)
{
    uint32_t words[16];

    mapped_length = pages * PAGE;
    return tid_update(&me, start, &mapped_length, words, &mapped_count);
}

static int exhaust_entries(void)
{
    prepare();
    REQUIRE(update(pages_map(8), 8) == 0 && mapped_count == 7 && mapped_length == 7 * PAGE);
    return update(pages_map(1), 1);
}

SCENARIO(entries_run_out, "--tids 8 --tid-pages 1", "")
{
    REQUIRE(exhaust_entries() == ENOSPC);
}

SCENARIO(old_driver_hides_enospc, "--tids 8 --tid-pages 1 --driver linux-5.15", "leaked_pages=1")
{
    REQUIRE(exhaust_entries() == 0 && mapped_count == 0 && mapped_length == PAGE);
}

SCENARIO(old_driver_pins_once, "--driver linux-5.4", "")
{
    prepare();
    tid_for_page(&me, buffer + 3 * PAGE);
    REQUIRE(update(buffer, 2) == EFAULT);
    REQUIRE(update(buffer + PAGE, 3) == 0 && mapped_length == 2 * PAGE);
}

SCENARIO(late_kernel_refuses_disk_files, "--driver linux-6.5", "")
{
    char name[] = "mapped.XXXXXX";
    struct statfs filesystem;
    int fd = mkstemp(name);

    REQUIRE(fd >= 0 && ftruncate(fd, PAGE) == 0 && fstatfs(fd, &filesystem) == 0);
    prepare();
    int error = update(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), 1);
    unlink(name);
    REQUIRE(error == (filesystem.f_type == TMPFS_MAGIC ? 0 : EFAULT));
}

SCENARIO(lock_limit_fails_whole, "--memlock 8388608", "refused_pins=1")
{
    prepare();
    REQUIRE(update(pages_map(12), 12) == ENOMEM && update(pages_map(11), 11) == 0);
}

SCENARIO(sharers_have_quotas, "--tids 8 --tid-pages 1", "")
{
    client_map(&me, 3);
    REQUIRE(update(pages_map(8), 8) == 0 && mapped_count == 3);
}

SCENARIO(unpinnable_memory, "--unpinnable 1", "refused_pins=2")
{
    struct sdma request;

    client_open(&me);
    sdma_prepare(&request, head_for(&me, &me, 0), data, 64, 64);
    REQUIRE(update(pages_map(1), 1) == EFAULT && sdma_submit(&me, &request) == EFAULT);
}
