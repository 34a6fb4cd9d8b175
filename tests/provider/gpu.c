/* FI_HMEM, with buffers in CUDA's device memory. */
#include "calls.h"
#include "rig.h"
#include "standin/control.h"

/* The driver is only there under tests/cuda/with-driver, so it is looked up. */
#include <dlfcn.h>

#define DRIVER(function, ...) OK(((__typeof__(function) *)dlsym(driver, #function))(__VA_ARGS__))

static void *driver;
static uint8_t *from, *into; /* ROOM bytes each, with `sent` and with UNTOUCHED */

static uint8_t *allocate(const uint8_t *contents)
{
    cu_address address;

    DRIVER(cuMemAlloc_v2, &address, ROOM);
    DRIVER(cuMemcpyHtoD_v2, address, contents, ROOM);
    return (uint8_t *)(uintptr_t)address;
}

static void start_driver(void)
{
    cu_context context;
    int device;

    driver = dlopen("libcuda.so.1", RTLD_NOW);
    assert_non_null(driver);
    DRIVER(cuInit, 0);
    DRIVER(cuDeviceGet, &device, 0);
    DRIVER(cuDevicePrimaryCtxRetain, &context, device);
    DRIVER(cuCtxPushCurrent_v2, context);
    from = allocate(sent);
    into = allocate(landed);
    DRIVER(cuCtxSynchronize);
}

static void open_gpu_pair(void)
{
    if (!driver)
        start_driver();
    pair_open((struct wishes){ .caps = USUAL_CAPS | FI_HMEM });
}

/* Like expect_bytes(). */
static void expect_on_gpu(size_t offset, const uint8_t *data, size_t length)
{
    DRIVER(cuMemcpyDtoH_v2, landed, (uintptr_t)into + offset, length + 1);
    expect_bytes(landed, data, length);
    DRIVER(cuMemcpyHtoD_v2, (uintptr_t)into + offset, landed, length + 1);
    DRIVER(cuCtxSynchronize);
}

static uint64_t expose_gpu(void)
{
    struct iovec whole = { into, ROOM };
    struct fi_mr_attr attr = { .mr_iov = &whole,
                               .iov_count = 1,
                               .access = REMOTE_ACCESS,
                               .requested_key = 7,
                               .iface = FI_HMEM_CUDA };
    struct fid_mr *region;

    OK(fi_mr_regattr(receiver->domain, &attr, 0, &region));
    rig_adopt(&region->fid);
    return fi_mr_key(region);
}

TEST(gpu__messages_of_each_length_arrive_expected_or_not)
{
    open_gpu_pair();
    for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
        size_t length = lengths[i / 2];

        if (i % 2)
            OK(receive_with(receiver, into, LARGE, 0, NULL, 0));
        OK(fi_tsend(sender->ep, from + i, length, NULL, sender->peer, 0, NULL));
        if (i % 2 == 0) {
            pair_flush();
            OK(receive_with(receiver, into, LARGE, 0, NULL, 0));
        }
        EQUAL(expect_done(receiver->rx, NULL).entry.len, length);
        expect_on_gpu(0, sent + i, length);
        expect_done(sender->tx, NULL);
    }
}

TEST(gpu__injects_and_vectors_may_mix_memories)
{
    static uint8_t host[SHORT + 1];

    open_gpu_pair();
    struct iovec gathered[] = { { sent, KIB }, { from + KIB, LARGE } };
    struct iovec scattered[] = { { into, LARGE + KIB - SHORT }, { host, SHORT } };

    OK(fi_tinject(sender->ep, from, INJECT, sender->peer, 0));
    OK(receive_with(receiver, landed, INJECT, 0, NULL, 0));
    expect_done(receiver->rx, NULL);
    expect_bytes(landed, sent, INJECT);
    OK(fi_sendv(sender->ep, gathered, NULL, 2, sender->peer, NULL));
    OK(fi_recvv(receiver->ep, scattered, NULL, 2, receiver->peer, NULL));
    expect_done(receiver->rx, NULL);
    expect_on_gpu(0, sent, LARGE + KIB - SHORT);
    expect_bytes(host, sent + LARGE + KIB - SHORT, SHORT);
    expect_done(sender->tx, NULL);
}

TEST(gpu__a_multi_receive_packs_messages)
{
    static const size_t sizes[] = { SHORT, LARGE, 8, MEDIUM, SHORT };
    size_t total = 0;

    open_gpu_pair();
    struct iovec whole = { into, 2 * SHORT + LARGE + 8 + MEDIUM + 10 };

    for (size_t i = 0; i < COUNT_OF(sizes); total += sizes[i++]) {
        if (i == 1) {
            pair_flush();
            OK(fi_recvmsg(receiver->ep,
                          &(struct fi_msg){ &whole, NULL, 1, FI_ADDR_UNSPEC, NULL, 0 },
                          FI_MULTI_RECV));
        }
        OK(fi_send(sender->ep, from + total, sizes[i], NULL, sender->peer, NULL));
    }
    for (size_t left = COUNT_OF(sizes); left--;)
        EQUAL(expect_done(receiver->rx, NULL).entry.flags & FI_MULTI_RECV,
              left ? 0 : FI_MULTI_RECV);
    expect_on_gpu(0, sent, total);
    expect_many_done(sender->tx, COUNT_OF(sizes));
}

TEST(gpu__is_written_and_read_while_the_target_makes_no_call)
{
    open_gpu_pair();
    uint64_t key = expose_gpu();

    receiver->is_away = true;
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        OK(write_with(sender, from + i, lengths[i], 0, key, NULL, 0));
        expect_done(sender->tx, NULL);
        OK(fi_read(sender->ep, into + ROOM / 2, lengths[i], NULL, sender->peer, 0, key, NULL));
        expect_done(sender->tx, NULL);
        expect_on_gpu(0, sent + i, lengths[i]);
        expect_on_gpu(ROOM / 2, sent + i, lengths[i]);
    }
}

/* The target has been asked, and waits for bytes that are never sent. */
TEST(gpu__a_write_that_cannot_be_read_fails_and_frees_its_target)
{
    struct fid_mr *region;

    open_gpu_pair();
    __typeof__(standin_fail) *fail_calls = (__typeof__(fail_calls))dlsym(driver, "standin_fail");

    if (!fail_calls) { /* a real driver */
        skip();
        return;
    }
    for (uint64_t key = 1; key <= 2; key++) {
        OK(fi_mr_reg(receiver->domain, landed, ROOM, REMOTE_ACCESS, 0, key, 0, &region, NULL));
        fail_calls("cuMemcpyDtoHAsync_v2", 0, UINT32_MAX);
        OK(write_with(sender, from, key == 1 ? MEDIUM : LARGE, 0, fi_mr_key(region), NULL, 0));
        assert_int_not_equal(next_event(sender->tx).entry.err, 0);
        fail_calls("cuMemcpyDtoHAsync_v2", 0, 0);
        pair_flush();
        OK(fi_close(&region->fid));
    }
}

TEST(gpu__takes_atomic_operations)
{
    uint8_t doubled[SHORT];

    open_gpu_pair();
    uint64_t key = expose_gpu();

    for (unsigned i = 0; i < SHORT; i++)
        doubled[i] = 2 * sent[i];
    OK(fi_atomic(sender->ep, from, SHORT, NULL, sender->peer, 0, key, FI_UINT8, FI_SUM, NULL));
    OK(fi_fetch_atomic(sender->ep, sent, SHORT, NULL, into + KIB, NULL, sender->peer, 0, key,
                       FI_UINT8, FI_SUM, NULL));
    expect_many_done(sender->tx, 2);
    expect_on_gpu(0, doubled, SHORT);
    expect_on_gpu(KIB, sent, SHORT);
}

GROUP(gpu, CASE(gpu__messages_of_each_length_arrive_expected_or_not),
      CASE(gpu__injects_and_vectors_may_mix_memories), CASE(gpu__a_multi_receive_packs_messages),
      CASE(gpu__is_written_and_read_while_the_target_makes_no_call),
      CASE(gpu__a_write_that_cannot_be_read_fails_and_frees_its_target),
      CASE(gpu__takes_atomic_operations))
