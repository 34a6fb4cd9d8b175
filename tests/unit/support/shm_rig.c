#include "shm_rig.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#define DEADLINE (100 * SECOND)

uint8_t source[2 * LONGEST];
struct node nodes[2];
static uint64_t random_state;
static bool may_fail;

uint32_t below(uint32_t bound)
{
    return random_below(&random_state, bound);
}

int fill_source(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof(source); i++)
        source[i] = 1 + below(UINT8_MAX);
    return 0;
}

/* The descriptors that this user's other tests have in flight count against it. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;

    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = limit.rlim_max;
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

void open_node(struct node *node, uint32_t kassist)
{
    static const uuid_t job_key = { 1 };
    struct config config;
    struct failure why;

    raise_descriptor_limit();
    config_preset(&config);
    config.kassist = kassist;
    config.shm_eager_limit = EAGER_LIMIT;
    config.unexpected_mib = 1;
    *node = (struct node){ 0 };
    mq_init(&node->mq, &config, job_key, 1);
    node->mq.host.quota_grant = 256 * KIB;
    node->mq.host.epid = epid_make(EPID_LOCAL, system_random(), system_random());
    assert_int_equal(shm_open_transport(&node->mq.host, &config, &node->shm, &why), STATUS_OK);
    node->shm->ops->thread_started(node->shm);
}

void close_node(struct node *node)
{
    node->shm->ops->thread_stopping(node->shm);
    node->shm->ops->close(node->shm);
    mq_begin_closing(&node->mq);
    assert_int_equal(pool_count_used(&node->mq.requests), 0);
    mq_fini(&node->mq);
}

/* Either end connects, or both do. */
void connect_nodes(void)
{
    struct failure why;

    for (unsigned i = 0; i < 2; i++) {
        nodes[i].peer = peer_get(&nodes[i].mq.host, nodes[!i].mq.host.epid);
        nodes[i].peer->connects = 1;
        peer_set_idle(nodes[i].peer);
    }
    for (unsigned step = 0; nodes[0].peer->state != PEER_UP || nodes[1].peer->state != PEER_UP;
         step++) {
        struct node *node = &nodes[below(2)];

        assert_true(step < 1000);
        assert_int_not_equal(node->peer->state, PEER_DOWN);
        if (node->peer->state == PEER_IDLE && below(2))
            assert_int_equal(shm_connect(node->shm, node->peer, NULL, &why), STATUS_OK);
        else
            shm_accept_handshakes(node->shm);
    }
}

/* In runs of one class, so that rings fill with small messages too. */
static uint32_t length_of(uint32_t number)
{
    static const uint32_t longest[] = { 17, 17, 17, 64, 64, 300, 9 * KIB, 100 * KIB };
    uint64_t draw = mix64(number + 1);

    return (draw >> 8) % (draw % 41 ? longest[mix64(number / 50) % ARRAY_SIZE(longest)] : LONGEST);
}

static const uint8_t *data_of(uint32_t number)
{
    return source + mix64(number) % LONGEST;
}

static void start_send(struct node *node)
{
    uint32_t number = node->sent++, length = length_of(number);
    uint8_t *buffer = malloc(length + 1);

    memcpy(buffer, data_of(number), length);
    send_tagged(node->peer, (struct envelope){ number, TAG_HIGH, length }, buffer, !below(30),
                buffer);
    node->sending++;
}

/* It accepts any tag, so a message out of order shows. */
static void start_receive(struct node *node)
{
    uint32_t number = node->posted++;
    uint32_t room = below(10) ? length_of(number) : below(length_of(number) + 1);

    receive_tagged(&node->mq,
                   (struct pattern){ .source = may_fail || below(2) ? node->peer : NULL },
                   calloc(room + 1, 1), room, (void *)(uintptr_t)number);
    node->receiving++;
}

static void check_received(const struct ptl_msg *msg)
{
    uint32_t number = (uintptr_t)msg->context, length = length_of(number);

    assert_int_equal(msg->status, msg->capacity < length ? STATUS_TRUNCATED : STATUS_OK);
    assert_int_equal(msg->tag.low, number);
    assert_int_equal(msg->tag.high, TAG_HIGH);
    assert_int_equal(msg->length, length);
    assert_int_equal(memcmp(msg->buffer, data_of(number), msg->capacity), 0);
    assert_int_equal(msg->buffer[msg->capacity], 0);
}

/* A send's buffer is overwritten the moment that it is the user's again. */
void reap(struct node *node)
{
    while (!list_is_empty(&node->mq.completed)) {
        struct request *request = request_at(list_pop(&node->mq.completed));
        struct ptl_msg *msg = &request->msg;
        bool failed = may_fail && msg->status == STATUS_UNREACHABLE;

        if (request->msg.is_send) {
            assert_true(failed || msg->status == STATUS_OK);
            explicit_bzero(msg->context, msg->length);
            node->sending--;
        } else {
            if (!failed)
                check_received(msg);
            node->delivered += !failed;
            node->receiving--;
        }
        node->failed += failed;
        free(msg->buffer);
        mq_free_request(request);
    }
}

void starve_node(struct node *node, bool is_starved)
{
    struct block_pool *pool = &shm_of(node->shm)->pool;

    pool->tiers[BLOCK_LARGE].size = is_starved ? 0 : pool->size / 2;
}

void make_pass(struct node *node)
{
    shm_progress(node->shm);
    mq_progress(&node->mq, false);
}

static void act(struct node *node)
{
    uint32_t action = below(20), burst = below(4) ? 1 : below(100);

    if (action < 3) {
        while (burst-- && node->sending < IN_FLIGHT)
            start_send(node);
    } else if (action < 6) {
        while (burst-- && node->receiving < IN_FLIGHT)
            start_receive(node);
    } else if (action == 6) {
        shm_housekeep(node->shm, 0);
    } else {
        make_pass(node);
    }
    reap(node);
}

/* One end runs for a while, and then the other: long turns fill rings and stall transfers. */
void run_traffic(unsigned steps, bool starving)
{
    for (unsigned step = 0; step < steps;) {
        struct node *node = &nodes[below(2)];

        if (starving && !below(20))
            starve_node(node, below(4));
        for (unsigned turn = below(8) ? 1 : below(100); turn; turn--, step++)
            act(node);
    }
}

static bool is_settled(const struct node *node)
{
    return !node->sending && !node->receiving && !node->peer->copies;
}

void settle(void)
{
    uint64_t deadline = clock_now() + DEADLINE;

    for (unsigned i = 0; i < 2; i++) {
        while (nodes[i].posted < nodes[!i].sent)
            start_receive(&nodes[i]);
        while (nodes[!i].sent < nodes[i].posted)
            start_send(&nodes[!i]);
    }
    do {
        for (unsigned i = 0; i < 2; i++) {
            make_pass(&nodes[i]);
            reap(&nodes[i]);
        }
        assert_true(clock_now() < deadline);
    } while (!is_settled(&nodes[0]) || !is_settled(&nodes[1]));
    for (unsigned i = 0; i < 2; i++) {
        assert_int_equal(nodes[i].mq.wildcards, 0);
        assert_int_equal(nodes[i].peer->awaited, 0);
    }
}

void open_pair(uint64_t seed, uint32_t kassist, bool failures_allowed)
{
    random_state = seed;
    may_fail = failures_allowed;
    open_node(&nodes[0], kassist);
    open_node(&nodes[1], kassist);
    connect_nodes();
}

void close_pair(void)
{
    close_node(&nodes[0]);
    close_node(&nodes[1]);
}

void expect_ended(struct node *node, struct request *request, enum status status)
{
    assert_int_equal(request->state, REQUEST_COMPLETE);
    assert_int_equal(request->msg.status, status);
    assert_ptr_equal(list_pop(&node->mq.completed), &request->msg.link);
    mq_free_request(request);
}

void need_pulling(void)
{
    if (process_vm_readv(getpid(), NULL, 0, NULL, 0, 0) < 0 && errno == ENOSYS) {
        puts("Skipped: this system, like QEMU, has no process_vm_readv");
        skip();
    }
}
