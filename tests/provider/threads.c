/* Several threads on the same objects. */
#include "rig.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

enum { THREADS = 3, ROUNDS = 120, ADDITIONS = 200 };

/* CMocka's assertions are for the main thread. */
#define REQUIRE(condition)                                                  \
    do {                                                                    \
        if (!(condition)) {                                                 \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                        \
        }                                                                   \
    } while (0)

static atomic_bool is_over;
static uint64_t key;

static void run_together(void *(*work)(void *number), void *(*beside)(void *unused))
{
    pthread_t threads[THREADS + 1];

    atomic_store(&is_over, false);
    for (unsigned i = 0; i <= THREADS; i++)
        OK(pthread_create(&threads[i], NULL, i < THREADS ? work : beside, CONTEXT(i)));
    for (unsigned i = 0; i <= THREADS; i++) {
        atomic_store(&is_over, i == THREADS);
        if (i == THREADS)
            OK(fi_cq_signal(receiver->rx));
        OK(pthread_join(threads[i], NULL));
    }
}

/* A context is a flag, which whoever reads the completion sets. */
static void reap(struct fid_cq *cq, int timeout)
{
    struct fi_cq_tagged_entry entries[4];
    ssize_t count =
        timeout ? fi_cq_sread(cq, entries, 4, NULL, timeout) : fi_cq_read(cq, entries, 4);

    REQUIRE(count > 0 || count == -FI_EAGAIN);
    for (ssize_t i = 0; i < count; i++)
        REQUIRE(!atomic_exchange((atomic_bool *)entries[i].op_context, true));
}

static void await_flag(atomic_bool *flag)
{
    for (uint64_t start = now_ms(); !atomic_load(flag); sched_yield()) {
        REQUIRE(now_ms() - start < DEADLINE_MS);
        reap(sender->tx, 0);
        reap(receiver->rx, 0);
    }
    atomic_store(flag, false);
}

static void *exchange_messages(void *number)
{
    uint64_t tag = (uintptr_t)number;
    uint8_t *buffer = landed + tag * LARGE;
    atomic_bool has_sent = false, has_received = false;

    for (unsigned round = 0; round < ROUNDS; round++) {
        size_t length = lengths[(round + tag) % COUNT_OF(lengths)];

        REQUIRE(!fi_tsend(sender->ep, sent + round, length, NULL, sender->peer, tag, &has_sent));
        REQUIRE(
            !fi_trecv(receiver->ep, buffer, LARGE, NULL, receiver->peer, tag, 0, &has_received));
        await_flag(&has_received);
        REQUIRE(!memcmp(buffer, sent + round, length));
        await_flag(&has_sent);
    }
    return NULL;
}

static void *sleep_on_the_queue(void *unused)
{
    while (!atomic_load(&is_over))
        reap(receiver->rx, -1);
    return unused;
}

TEST(threads__share_an_endpoint_and_its_queues_with_a_sleeper)
{
    pair_open((struct wishes){ 0 });
    run_together(exchange_messages, sleep_on_the_queue);
    expect_nothing(receiver->rx);
    expect_nothing(sender->tx);
}

static void cycle_endpoint(fi_addr_t address)
{
    struct fid_ep *ep;

    REQUIRE(!fi_endpoint(sender->domain, sender->info, &ep, NULL));
    REQUIRE(!fi_ep_bind(ep, &sender->av->fid, 0));
    REQUIRE(!fi_ep_bind(ep, &sender->tx->fid, FI_TRANSMIT | FI_RECV));
    REQUIRE(!fi_enable(ep));
    REQUIRE(!fi_inject(ep, sent, SHORT, address));
    REQUIRE(!fi_close(&ep->fid));
}

static void *open_and_close(void *unused)
{
    for (unsigned round = 0; round < 6; round++) {
        struct name name;
        struct fid_mr *region;
        fi_addr_t address;

        REQUIRE(!fi_getname(&sender->ep->fid, &name, &(size_t){ sizeof(name) }));
        REQUIRE(fi_av_insert(sender->av, &name, 1, &address, 0, NULL) == 1);
        REQUIRE(!fi_mr_reg(receiver->domain, sent, KIB, FI_REMOTE_READ, 0, 1, 0, &region, NULL));
        cycle_endpoint(address);
        REQUIRE(!fi_close(&region->fid));
        REQUIRE(!fi_av_remove(sender->av, &address, 1, 0));
    }
    return unused;
}

static atomic_bool was_fetched[THREADS * ADDITIONS];

static void *add_ones(void *unused)
{
    atomic_bool is_done = false;
    uint64_t one = 1, old;

    for (unsigned i = 0; i < ADDITIONS; i++) {
        REQUIRE(!fi_fetch_atomic(sender->ep, &one, 1, NULL, &old, NULL, sender->peer, 0, key,
                                 FI_UINT64, FI_SUM, &is_done));
        await_flag(&is_done);
        REQUIRE(old < COUNT_OF(was_fetched) && !atomic_exchange(&was_fetched[old], true));
    }
    return unused;
}

TEST(threads__add_atomically_while_objects_come_and_go)
{
    pair_open((struct wishes){ .has_counters = true });
    key = fi_mr_key(node_register(receiver, landed, 8, REMOTE_ACCESS));
    run_together(add_ones, open_and_close);
    EQUAL(fi_cntr_read(sender->counters[READS]), THREADS * ADDITIONS);
    EQUAL(fi_cntr_read(receiver->counters[REMOTE_READS]), THREADS * ADDITIONS);
}

static void *wait_for_the_count(void *unused)
{
    REQUIRE(!fi_cntr_wait(receiver->counters[RECEIVES], ROUNDS, DEADLINE_MS));
    return unused;
}

static void *send_rounds(void *unused)
{
    for (unsigned i = 0; i < ROUNDS; i++) {
        REQUIRE(!fi_recv(receiver->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
        REQUIRE(!fi_inject(sender->ep, NULL, 0, sender->peer));
    }
    return unused;
}

TEST(threads__all_wake_from_one_counter)
{
    pair_open((struct wishes){ .has_counters = true });
    run_together(wait_for_the_count, send_rounds);
    expect_many_done(receiver->rx, ROUNDS);
}

GROUP(threads, CASE(threads__share_an_endpoint_and_its_queues_with_a_sleeper),
      CASE(threads__add_atomically_while_objects_come_and_go),
      CASE(threads__all_wake_from_one_counter))
