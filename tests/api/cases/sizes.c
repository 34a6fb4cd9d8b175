/* Data arrives intact, and nothing else is written, at every size and alignment. */
#include <sys/mman.h>
#include <unistd.h>

#include "transfer.h"

enum { MAX_LENGTHS = 512, EVERY_LENGTH_TO = 140 };

enum timing { EXPECTED, UNEXPECTED, CLAIMED };

/* Every short length, and then the neighbours of each size at which a transport might change its
 * way: MTUs with and without headers, pages, grant sizes and rendezvous thresholds.
 */
static int list_lengths(uint32_t *lengths)
{
    static const uint32_t edges[] = {
        192,   256,   512,   1024,  1400,  1408,      1416,      1472,  1500,
        2048,  4096,  8128,  8192,  9000,  10240,     16000,     16384, 32768,
        34000, 64000, 65472, 65507, 65536, 128 * KIB, 256 * KIB,
    };
    int count = 0;

    for (uint32_t length = 0; length <= EVERY_LENGTH_TO; length++)
        lengths[count++] = length;
    for (int i = 0; i < COUNT(edges); i++) {
        for (int near = -3; near <= 3; near++)
            lengths[count++] = edges[i] + near;
    }
    lengths[count++] = MIB - 1;
    lengths[count++] = MIB;
    lengths[count++] = 4 * MIB + 3;
    return count;
}

static void carry(struct rank *rank, struct message message, uint32_t room, enum timing timing,
                  bool blocking)
{
    struct transfer *receive = NULL;

    note("message %u of %u bytes, into %u", message.seed, message.length, room);
    if (timing == EXPECTED) {
        if (rank->index == 1)
            receive = post_receive(rank, 0, message.tag, ALL_BITS, room);
        barrier(rank);
    }
    if (rank->index == 0) {
        if (blocking)
            send_blocking(rank, 1, message);
        else
            finish_send(start_send(rank, 1, message));
        return;
    }
    if (timing == UNEXPECTED) {
        await_message(rank, 0, message);
        receive = post_receive(rank, 0, message.tag, ALL_BITS, room);
    } else if (timing == CLAIMED) {
        receive = claim_message(rank, 0, message, room);
    }
    finish_receive(rank, receive, 0, message);
}

static void sweep(struct rank *rank, enum timing timing, bool blocking, uint32_t flags)
{
    uint32_t lengths[MAX_LENGTHS];
    const int count = list_lengths(lengths);

    for (int i = 0; i < count; i++) {
        struct message message = numbered(i, lengths[i]);

        message.flags = flags;
        carry(rank, message, lengths[i] + (i % 3 ? 0 : 77), timing, blocking);
    }
}

CASE(size_expected, 2, DATA)
{
    sweep(rank, EXPECTED, false, 0);
}

CASE(size_unexpected, 2, DATA)
{
    sweep(rank, UNEXPECTED, false, 0);
}

CASE(size_blocking_expected, 2, DATA)
{
    sweep(rank, EXPECTED, true, 0);
}

CASE(size_blocking_claimed, 2, DATA)
{
    sweep(rank, CLAIMED, true, 0);
}

CASE(size_synchronous_expected, 2, DATA)
{
    sweep(rank, EXPECTED, false, PSM2_MQ_FLAG_SENDSYNC);
}

CASE(size_synchronous_unexpected, 2, DATA)
{
    sweep(rank, UNEXPECTED, true, PSM2_MQ_FLAG_SENDSYNC);
}

/* Headers of unknown size put the last byte of a full Ethernet frame somewhere in this range. */
CASE(size_around_one_and_two_frames, 2, DATA)
{
    for (uint32_t length = 1340; length <= 1480; length++) {
        carry(rank, numbered(length, length), length, UNEXPECTED, true);
        carry(rank, numbered(length + 1400, length + 1400), length + 1400, UNEXPECTED, false);
    }
}

CASE(size_every_pair_of_alignments, 2, DATA)
{
    static const size_t offsets[] = { 0, 1, 2, 3, 4, 63, 4095 };
    static const uint32_t lengths[] = { 13, 4099, 32 * KIB, 256 * KIB, 140001 };
    uint32_t id = 0;

    for (int i = 0; i < COUNT(lengths); i++) {
        for (int pair = 0; pair < COUNT(offsets) * COUNT(offsets); pair++) {
            set_next_offset(offsets[rank->index ? pair / COUNT(offsets) : pair % COUNT(offsets)]);
            carry(rank, numbered(id++, lengths[i]), lengths[i], pair % 2 ? EXPECTED : UNEXPECTED,
                  false);
        }
    }
}

CASE(size_zero_needs_no_buffer, 2, 0)
{
    psm2_mq_req_t req;
    psm2_mq_status_t status;

    for (uint32_t flags = 0; flags <= PSM2_MQ_FLAG_SENDSYNC; flags++) {
        if (rank->index == 0) {
            OK(psm2_mq_send(rank->mq, rank->peers[1], flags, 5, NULL, 0));
            OK(psm2_mq_isend(rank->mq, rank->peers[1], flags, 5, NULL, 0, NULL, &req));
            OK(psm2_mq_wait(&req, NULL));
            continue;
        }
        for (int i = 0; i < 2; i++) {
            OK(psm2_mq_irecv(rank->mq, 5, UINT64_MAX, 0, NULL, 0, NULL, &req));
            OK(psm2_mq_wait(&req, &status));
            OK(status.error_code);
            EQUAL(status.msg_length, 0);
            EQUAL(status.nbytes, 0);
            EQUAL(status.context, NULL);
        }
    }
}

/* A stale mapping or a cached registration would deliver the previous round. */
CASE(size_same_buffers_again, 2, DATA)
{
    struct transfer *transfer = new_receive(300 * KIB);
    const struct buffer *buffer = &transfer->buffer;

    for (uint32_t round = 0; round < 8; round++) {
        if (rank->index == 0) {
            buffer_fill(buffer, round);
            OK(psm2_mq_send(rank->mq, rank->peers[1], 0, 1, buffer->data, buffer->length));
        } else {
            OK(psm2_mq_irecv(rank->mq, 1, UINT64_MAX, 0, buffer->data, buffer->length, NULL,
                             &transfer->req));
            OK(psm2_mq_wait(&transfer->req, NULL));
            buffer_check(buffer, round, buffer->length);
        }
    }
    free_transfer(transfer);
}

CASE(size_largest, 2, DATA | LONG)
{
    if ((uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < (UINT64_C(12) << 30))
        skip_case("two buffers of 4 GiB need a host with 12 GiB");
    carry(rank, numbered(1, UINT32_MAX), UINT32_MAX, EXPECTED, false);
}

/* The message after each truncated one shows that the rest was discarded, and no more. */
static void truncate_all(struct rank *rank, enum timing timing, uint32_t flags)
{
    uint32_t id = 0;

    for (int kind = 1; kind < KINDS; kind++) {
        const uint32_t length = kind_lengths[kind];
        const uint32_t rooms[] = { length - 1, length / 2, length / 8 & ~4095U, 5, 1, 0 };

        for (int i = 0; i < COUNT(rooms); i++) {
            struct message message = numbered(id++, length);

            message.flags = flags;
            carry(rank, message, rooms[i], timing, i % 2);
            carry(rank, numbered(id++, SMALL), SMALL, UNEXPECTED, false);
        }
    }
}

CASE(truncate_expected, 2, DATA)
{
    truncate_all(rank, EXPECTED, 0);
}

CASE(truncate_unexpected, 2, DATA)
{
    truncate_all(rank, UNEXPECTED, 0);
}

CASE(truncate_claimed, 2, DATA)
{
    truncate_all(rank, CLAIMED, 0);
}

CASE(truncate_synchronous, 2, DATA)
{
    truncate_all(rank, UNEXPECTED, PSM2_MQ_FLAG_SENDSYNC);
    truncate_all(rank, EXPECTED, PSM2_MQ_FLAG_SENDSYNC);
}

/* The same addresses with new pages, on both sides: whatever was pinned before is stale. */
CASE(size_large_in_buffers_that_are_mapped_again, 2, APART)
{
    enum { PAGE = 4 * KIB, LENGTH = 128 * PAGE, ROUNDS = 6 };
    uint8_t *pages = NULL;

    for (int round = 0; round < ROUNDS; round++) {
        psm2_mq_status_t status;
        psm2_mq_req_t req;

        pages = mmap(pages, LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        EQUAL(pages == MAP_FAILED, 0);
        if (rank->index == 0) {
            for (int at = 0; at < LENGTH; at += PAGE)
                pattern_fill(pages + at, PAGE, at + round);
            OK(psm2_mq_send(rank->mq, rank->peers[1], 0, round, pages, LENGTH));
        } else {
            OK(psm2_mq_irecv(rank->mq, round, ~0ULL, 0, pages, LENGTH, NULL, &req));
            OK(psm2_mq_wait(&req, &status));
            OK(status.error_code);
            for (int at = 0; at < LENGTH; at += PAGE)
                pattern_check(pages + at, PAGE, at + round);
        }
        EQUAL(munmap(pages, LENGTH), 0);
    }
}
