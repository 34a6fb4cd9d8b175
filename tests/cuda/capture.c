/* Messages that move while the program captures a graph. */
#include "memory_cuda.h"
#include "transfer.h"

static cu_stream begin_capture(void)
{
    cu_context context;
    cu_stream stream;

    CU(cuDevicePrimaryCtxRetain(&context, 0));
    CU(cuCtxPushCurrent_v2(context));
    CU(cuStreamCreate(&stream, CU_NON_BLOCKING));
    CU(cuStreamBeginCapture_v2(stream, CU_CAPTURE_GLOBAL));
    return stream;
}

static void end_capture(cu_stream stream, cu_result expected)
{
    cu_graph graph;

    EQUAL(cuStreamEndCapture(stream, &graph), expected);
    if (expected == CU_OK)
        CU(cuGraphDestroy(graph));
    CU(cuStreamDestroy_v2(stream));
    CU(cuCtxPopCurrent_v2(&(cu_context){ NULL }));
    CU(cuDevicePrimaryCtxRelease_v2(0));
}

static unsigned exchange_mode(unsigned mode)
{
    CU(cuThreadExchangeStreamCaptureMode(&mode));
    return mode;
}

CASE(cuda_capture_is_invalidated_by_an_unsafe_call, 1, BARE)
{
    cu_address address;

    CU(cuInit(0));
    cu_stream stream = begin_capture();

    EQUAL(cuMemAlloc_v2(&address, 1), CU_CAPTURE_UNSUPPORTED);
    end_capture(stream, CU_CAPTURE_INVALIDATED);
}

/* Rank 1 captures from before the first offer until its sender is done, outside the library. */
CASE(cuda_capture_survives_the_background_thread, 2, APART)
{
    for (enum memory_kind kind = DEVICE; kind <= POOLED; kind++) {
        struct message message = synchronous(numbered(kind, LARGE));

        memory_choose(kind);
        struct transfer *receive = rank->index ? post_for(rank, 0, message) : NULL;
        cu_stream stream = rank->index ? begin_capture() : NULL;

        barrier_away(rank);
        if (rank->index == 0)
            send_blocking(rank, 1, message);
        barrier_away(rank);
        if (rank->index) {
            end_capture(stream, CU_OK);
            finish_receive(rank, receive, 0, message);
        }
    }
}

/* From the first use of a context to the close. */
static void transfer_while_capturing(struct rank *rank, enum memory_kind kind, uint32_t length)
{
    struct message message = numbered(1, length);
    psm2_mq_status2_t status;

    memory_choose(kind);
    open_endpoint(rank);
    connect_rank(rank, !rank->index);
    psm2_epaddr_t peer = rank->peers[!rank->index];
    struct transfer *transfer = rank->index ? new_receive(length) : new_send(peer, message);
    void *data = transfer->buffer.data;
    cu_stream stream = begin_capture();

    if (rank->index)
        OK(psm2_mq_irecv2(rank->mq, peer, &message.tag, &ALL_BITS, 0, data, length, NULL,
                          &transfer->req));
    else
        OK(psm2_mq_isend2(rank->mq, peer, 0, &message.tag, data, length, NULL, &transfer->req));
    OK(psm2_mq_wait2(&transfer->req, &status));
    OK(status.error_code);
    barrier(rank);
    close_endpoint(rank);
    end_capture(stream, CU_OK);
    buffer_check(&transfer->buffer, message.seed, length);
    free_transfer(transfer);
    barrier_away(rank);
}

CASE(cuda_capture_survives_its_own_threads_calls, 2, BARE | APART)
{
    start_library();
    CU(cuInit(0));
    exchange_mode(CU_CAPTURE_THREAD_LOCAL);
    transfer_while_capturing(rank, DEVICE, LARGE);
    transfer_while_capturing(rank, POOLED, SMALL);
    EQUAL(exchange_mode(CU_CAPTURE_GLOBAL), CU_CAPTURE_THREAD_LOCAL);
    OK(psm2_finalize());
}
