/* What only GPU buffers can show. The cases that count or fail the driver's calls need the
 * stand-in.
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "helpers.h"

enum { HUGE = 6 * MIB + 5, WHOLE_PAGES = 4 * MIB, ALWAYS = 1 << 30 };

/* From rank 0 to rank 1. */
static void carry(struct rank *rank, struct message message, bool is_expected)
{
    struct transfer *receive = rank->index && is_expected ? post_for(rank, 0, message) : NULL;

    barrier(rank);
    if (rank->index == 0) {
        finish_send(start_send(rank, 1, message));
    } else {
        if (!receive)
            receive = claim_message(rank, 0, message, message.length);
        finish_receive(rank, receive, 0, message);
    }
    barrier(rank);
}

CASE(cuda_standin_faults_and_copies_late, 1, BARE)
{
    need_standin();
    uint8_t *device = memory_new(1, 1), byte = 0;
    cu_context context;
    cu_stream stream;
    int status;

    memory_write(device, &(uint8_t){ 7 }, 1);
    CU(cuDevicePrimaryCtxRetain(&context, 0));
    EQUAL(cuStreamCreate(&stream, CU_NON_BLOCKING), CU_INVALID_CONTEXT);
    CU(cuCtxPushCurrent_v2(context));
    CU(cuCtxSynchronize());
    CU(cuStreamCreate(&stream, CU_NON_BLOCKING));
    CU(cuMemcpyDtoHAsync_v2(&byte, (uintptr_t)device, 1, stream));
    EQUAL(byte, 0);
    CU(cuStreamSynchronize(stream));
    EQUAL(byte, 7);
    if (!fork()) {
        signal(SIGSEGV, SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
        _exit(*(volatile uint8_t *)device);
    }
    CHECK(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}

static bool takes_gpu_buffers(struct rank *rank)
{
    psm2_info_query_arg_t args[] = { { .mq = rank->mq }, { .epaddr = rank->peers[0] } };
    uint32_t answer;

    OK(psm2_info_query(PSM2_INFO_QUERY_CONFIG, &answer, COUNT(args), args));
    return answer & PSM2_INFO_QUERY_CONFIG_CUDA;
}

CASE(cuda_driver_that_failed_is_tried_again, 2, BARE | APART)
{
    need_standin();
    memory_choose(ORDINARY);
    memory_free(memory_new(1, 1)); /* which starts the driver for the program */
    for (int works = false; works <= true; works++) {
        standin_fail("cuInit", 0, works ? 0 : ALWAYS);
        memory_choose(works ? DEVICE : ORDINARY);
        start_with(rank, "PSM2_CUDA", "1");
        EQUAL(takes_gpu_buffers(rank), works);
        exchange(rank, 1);
        stop(rank);
    }
}

CASE(cuda_is_reported, 1, 0)
{
    psm2_info_query_arg_t args[] = { { .mq = rank->mq }, { .epaddr = rank->peers[0] } };
    uint32_t answer;

    OK(psm2_info_query(PSM2_INFO_QUERY_FEATURE_MASK, &answer, 0, NULL));
    EQUAL(answer, PSM2_INFO_QUERY_FEATURE_CUDA);
    OK(psm2_info_query(PSM2_INFO_QUERY_CONFIG, &answer, COUNT(args), args));
    EQUAL(answer, PSM2_INFO_QUERY_CONFIG_SELF | PSM2_INFO_QUERY_CONFIG_CUDA);
}

CASE(cuda_every_pair_of_kinds, 2, 0)
{
    for (int pair = 0; pair < MEMORY_KINDS * MEMORY_KINDS; pair++) {
        note("kinds %d and %d", pair / MEMORY_KINDS, pair % MEMORY_KINDS);
        memory_choose(rank->index ? pair % MEMORY_KINDS : pair / MEMORY_KINDS);
        carry(rank, numbered(pair, SMALL), pair % 2);
        carry(rank, numbered(pair, LARGE), pair % 2);
        carry(rank, synchronous(numbered(pair, 100 * KIB)), !(pair % 2));
    }
}

CASE(cuda_peer_without_it, 2, BARE | APART)
{
    if (rank->index)
        memory_choose(ORDINARY);
    start_with(rank, "PSM2_CUDA", rank->index ? "0" : "1");
    exchange(rank, 1);
    carry(rank, numbered(9, HUGE), false);
    stop(rank);
}

CASE(cuda_gpudirect_is_accepted, 2, BARE | APART)
{
    start_with(rank, "PSM2_GPUDIRECT", "1");
    exchange(rank, 1);
    stop(rank);
}

CASE(cuda_completed_request_shows_the_users_buffer, 2, 0)
{
    for (int i = 0; i < KINDS; i++) {
        struct message message = numbered(i, kind_lengths[i]);
        struct transfer *transfer =
            rank->index ? post_for(rank, 0, message) : start_send(rank, 1, message);
        psm2_mq_req_t done;

        while (psm2_mq_ipeek2(rank->mq, &done, NULL) != PSM2_OK || done != transfer->req)
            progress(rank);
        const struct psm2_mq_req_user *user = (const void *)done;

        CHECK(user->buf == transfer->buffer.data);
        EQUAL(user->buf_len, message.length);
        EQUAL(user->recv_msglen, message.length);
        if (rank->index)
            finish_receive(rank, transfer, 0, message);
        else
            finish_send(transfer);
    }
}

/* Each end in turn stays out of the library, so its background thread makes the copies. */
CASE(cuda_background_thread_copies, 2, APART)
{
    for (int round = 0; round < 4; round++) {
        struct message message = numbered(round, LARGE);
        bool is_away = rank->index == round % 2;

        memory_choose(round < 2 ? DEVICE : MANAGED);
        struct transfer *transfer = rank->index ? post_for(rank, 0, message) : NULL;

        barrier(rank);
        if (!transfer)
            transfer = start_send(rank, 1, message);
        if (is_away)
            barrier_away(rank);
        if (rank->index)
            finish_receive(rank, transfer, 0, message);
        else
            finish_send(transfer);
        if (!is_away)
            barrier(rank);
    }
}

/* Managed memory rules out IPC. The sender must read ahead, and the receiver copy piece by piece.
 */
CASE(cuda_copies_overlap_the_transfer, 2, BARE | APART)
{
    need_standin();
    memory_choose(MANAGED);
    start_with(rank, "PSM2_MQ_RNDV_HFI_WINDOW", "262144");
    carry(rank, numbered(1, HUGE), true);
    struct standin_counts counts = standin_counts();

    CHECK(counts.pipelined >= HUGE / MIB);
    EQUAL(counts.waiting + counts.unpinned, 0);
    EQUAL(counts.to_host + counts.to_device, HUGE);
    stop(rank);
}

CASE(cuda_pinned_memory_is_bounded, 2, BARE | APART)
{
    struct transfer *transfers[8];

    need_standin();
    memory_choose(MANAGED);
    start_with(rank, "PSM2_CUDA_PINNED_MB", "4");
    for (int i = 0; i < COUNT(transfers); i++) {
        struct message message = numbered(i, i ? 300 * KIB * i : HUGE);

        transfers[i] = rank->index ? post_for(rank, 0, message) : start_send(rank, 1, message);
    }
    for (int i = 0; i < COUNT(transfers); i++) {
        if (rank->index)
            finish_receive(rank, transfers[i], 0, numbered(i, i ? 300 * KIB * i : HUGE));
        else
            finish_send(transfers[i]);
    }
    uint64_t unpinned = standin_counts().unpinned;

    carry(rank, numbered(9, 4 * MIB), true); /* for which the smaller blocks must go */
    EQUAL(standin_counts().unpinned, unpinned);
    EQUAL(standin_counts().most_pinned, 4 * MIB);
    stop(rank);
}

CASE(cuda_pinned_memory_is_kept_from_a_child, 2, APART)
{
    int status;

    need_standin();
    carry(rank, numbered(1, SMALL), true);
    void *pinned = standin_counts().last_pinned;

    EQUAL(msync(pinned, 1, MS_ASYNC), 0);
    pid_t child = fork();

    if (!child)
        _exit(msync(pinned, 1, MS_ASYNC) == 0); /* which fails where nothing is mapped */
    EQUAL(waitpid(child, &status, 0), child);
    EQUAL(status, 0);
}

CASE(cuda_close_gives_everything_back, 2, BARE | APART)
{
    need_standin();
    start_with(rank, "PSM2_CUDA", "1");
    exchange(rank, 1);
    memory_choose(POOLED);
    exchange(rank, 5);
    struct transfer *left[] = { start_send(rank, !rank->index, numbered(20, LARGE)),
                                post_for(rank, !rank->index, numbered(21, LARGE)) };

    barrier(rank);
    OK(psm2_ep_close(rank->ep, PSM2_EP_CLOSE_FORCE, 0));
    struct standin_counts counts = standin_counts();

    EQUAL(counts.pinned + counts.mappings + counts.streams + counts.events + counts.waiting, 0);
    EQUAL(counts.retains, 1);
    free_transfer(left[0]);
    free_transfer(left[1]);
    OK(psm2_finalize());
}

CASE(cuda_device_reset_between_messages, 2, APART)
{
    for (int round = 0; round < 2; round++) {
        exchange(rank, 4 * round);
        barrier(rank);
        CU(cuDevicePrimaryCtxReset_v2(0));
        CU(cuDevicePrimaryCtxRetain(&(cu_context){ NULL }, 0));
        barrier(rank);
    }
}

CASE(cuda_device_to_device_skips_the_host, 2, 0)
{
    need_standin();
    if (settings.transport == OVER_NETWORK)
        skip_case("it is about another transport");
    carry(rank, numbered(1, LARGE), true);
    carry(rank, synchronous(numbered(2, LARGE)), false);
    EQUAL(standin_counts().to_host + standin_counts().to_device, 0);
    if (rank->index)
        EQUAL(standin_counts().on_device, 2 * LARGE);
}

static void carry_from(struct rank *rank, const struct buffer *buffer, struct message message)
{
    if (rank->index) {
        receive_blocking(rank, 0, message);
        return;
    }
    buffer_fill(buffer, message.seed);
    OK(psm2_mq_send2(rank->mq, rank->peers[1], 0, &message.tag, buffer->data, message.length));
}

CASE(cuda_ipc_cache_survives_a_reused_address, 2, APART)
{
    const uint8_t *last = NULL;

    need_transport(OVER_SHM);
    for (int round = 0; round < 3; round++) {
        struct buffer buffer = buffer_new(LARGE, 0);

        CHECK(!standin_fail || !last || buffer.data == last);
        last = buffer.data;
        for (int again = 0; again < 3; again++)
            carry_from(rank, &buffer, numbered(3 * round + again, LARGE));
        buffer_free(&buffer);
    }
    if (rank->index && standin_fail) {
        EQUAL(standin_counts().on_device, 9 * LARGE);
        EQUAL(standin_counts().opens, 3);
        EQUAL(standin_counts().mappings, 1);
    }
}

static void check_cache_of(struct rank *rank, const char *setting, unsigned mappings)
{
    struct buffer buffers[4];

    need_standin();
    need_transport(OVER_SHM);
    start_with(rank, "PSM2_CUDA_MEMCACHE_SIZE", setting);
    for (int i = 0; i < COUNT(buffers); i++) {
        buffers[i] = buffer_new(LARGE, i);
        carry_from(rank, &buffers[i], numbered(i, LARGE));
    }
    if (rank->index) {
        EQUAL(standin_counts().on_device, COUNT(buffers) * LARGE);
        EQUAL(standin_counts().mappings, mappings);
    }
    stop(rank);
}

CASE(cuda_ipc_cache_is_bounded, 2, BARE | APART)
{
    check_cache_of(rank, "2", 2);
}

CASE(cuda_ipc_cache_can_be_off, 2, BARE | APART)
{
    check_cache_of(rank, "0", 0);
}

/* The sender has taken its buffer back, and overwritten it. */
CASE(cuda_ipc_fails_once_the_sender_has_closed, 2, APART)
{
    struct message message = numbered(1, LARGE);

    need_transport(OVER_SHM);
    struct transfer *transfer = rank->index ? new_receive(LARGE) : start_send(rank, 1, message);

    if (rank->index)
        await_message(rank, 0, message);
    barrier(rank);
    if (rank->index == 0) {
        OK(psm2_ep_close(rank->ep, PSM2_EP_CLOSE_FORCE, 0));
        rank->ep = NULL;
        buffer_fill(&transfer->buffer, 2);
    }
    barrier_away(rank);
    if (rank->index) {
        OK(psm2_mq_irecv2(rank->mq, PSM2_MQ_ANY_ADDR, &message.tag, &ALL_BITS, 0,
                          transfer->buffer.data, LARGE, transfer, &transfer->req));
        finish_unreachable(transfer);
    }
    barrier_away(rank);
    if (rank->index == 0)
        free_transfer(transfer);
}

CASE(cuda_optional_calls_may_fail, 2, APART)
{
    static const char *const symbols[] = { "cuMemHostRegister_v2",  "cuIpcGetMemHandle",
                                           "cuIpcOpenMemHandle_v2", "cuMemcpyDtoDAsync_v2",
                                           "cuEventCreate",         "cuEventRecord" };

    need_standin();
    for (int i = 0; i < COUNT(symbols); i++) {
        note("without %s", symbols[i]);
        standin_fail(symbols[i], 0, ALWAYS);
        exchange(rank, 4 * i);
        barrier(rank);
    }
}

CASE(cuda_error_before_sending_fails_only_that_send, 2, APART)
{
    static const char *const symbols[] = { "cuStreamCreate", "cuPointerGetAttributes",
                                           "cuCtxPushCurrent_v2", "cuMemcpyDtoHAsync_v2",
                                           "cuEventQuery" };

    need_standin();
    for (int i = 0; i < COUNT(symbols) && rank->index == 0; i++) {
        struct transfer *send = new_send(rank->peers[1], numbered(100, SMALL));

        note("without %s", symbols[i]);
        standin_fail(symbols[i], 0, 1);
        OK(psm2_mq_isend(rank->mq, rank->peers[1], 0, 100, send->buffer.data, SMALL, send,
                         &send->req));
        standin_fail(symbols[i], 0, 1);
        REPORTS(psm2_mq_send(rank->mq, rank->peers[1], 0, 100, send->buffer.data, SMALL),
                PSM2_EP_DEVICE_FAILURE);
        finish_with(send, PSM2_EP_DEVICE_FAILURE);
    }
    exchange(rank, 1);
    check_nothing_waits(rank);
}

/* The receiver's buffer is the host's, and ends with a page, so that a TID region could take it
 * all. */
CASE(cuda_error_while_sending_fails_both_ends, 2, 0)
{
    static const char *const symbols[] = { "cuMemcpyDtoHAsync_v2", "cuEventQuery" };
    struct message message = synchronous(numbered(100, WHOLE_PAGES));

    need_standin();
    for (int i = 0; i < COUNT(symbols); i++) {
        memory_choose(rank->index ? ORDINARY : DEVICE);
        set_next_offset(0);
        if (rank->index == 0)
            standin_fail(symbols[i], settings.transport == OVER_SELF ? 0 : 2, 1);
        finish_with(rank->index ? post_for(rank, 0, message) : start_send(rank, 1, message),
                    PSM2_EP_DEVICE_FAILURE);
        barrier(rank);
        carry(rank, numbered(i, LARGE), true);
    }
}

CASE(cuda_error_while_receiving_fails_only_that_receive, 2, APART)
{
    static const char *const symbols[] = { "cuMemcpyHtoDAsync_v2", "cuEventQuery" };

    need_standin();
    memory_choose(rank->index ? DEVICE : ORDINARY);
    for (int i = 0; i < 4; i++) {
        struct message message = numbered(100, i < 2 ? SMALL : LARGE);

        if (rank->index) {
            standin_fail(symbols[i % 2], i == 2, 1);
            finish_with(post_for(rank, 0, message), PSM2_EP_DEVICE_FAILURE);
        } else {
            send_blocking(rank, 1, message);
        }
        carry(rank, numbered(i, LARGE), true);
    }
}

CASE(cuda_buffer_past_its_allocation_fails_the_send, 1, 0)
{
    uint8_t *short_buffer = memory_new(64, 64);

    REPORTS(psm2_mq_send(rank->mq, rank->peers[0], 0, 1, short_buffer, 64 * MIB),
            PSM2_EP_DEVICE_FAILURE);
    check_nothing_waits(rank);
    memory_free(short_buffer);
}
