/* Many peers. */
#include "rig.h"

#include "ptl_ips/conn.h"
#include "world/memory.h"
#include "world/pattern.h"

#include <stdlib.h>

enum { MANY = 100000, AT_ONCE = 50, SENDERS = 8 };

/* A node without a rig: a message's tag is the key of its pattern. */
static void send_message(struct node *node, epid_t to, uint32_t key, uint32_t length)
{
    assert_non_null(send_tagged(node_peer(node, to), (struct envelope){ key, 0, length },
                                pattern_for(key), false, NULL));
    node_reschedule(node);
}

static void take_message(struct node *node, uint32_t key, uint32_t length)
{
    uint8_t buffer[64];
    struct request *receive = receive_tagged(
        &node->mq, (struct pattern){ .low = key, .low_mask = UINT64_MAX }, buffer, length, NULL);

    assert_int_equal(receive->state, REQUEST_COMPLETE);
    assert_memory_equal(buffer, pattern_for(key), length);
    while ((receive = node_take_completion(node)))
        mq_free_request(receive);
}

/* The peers come AT_ONCE at a time, and vanish without a word, which leaves them idle at @hub. */
static void meet_peers(struct rig *rig, struct node *hub, unsigned first, unsigned count)
{
    static struct node peers[AT_ONCE];

    for (unsigned i = 0; i < count; i++) {
        struct node_spec spec = node_spec_default(first + i + 1, hub->spec.personality);

        spec.host = 2 + (first + i) / 256;
        spec.port = (first + i) % 256;
        node_open(&peers[i], &rig->world, &spec);
        node_connect(hub, node_peer(hub, node_epid(&peers[i])));
    }
    rig_run_until_idle(rig);
    for (unsigned i = 0; i < count; i++) {
        send_message(hub, node_epid(&peers[i]), first + i, 40);
        send_message(&peers[i], node_epid(hub), first + i, 50);
    }
    rig_run_until_idle(rig);
    for (unsigned i = 0; i < count; i++) {
        take_message(&peers[i], first + i, 40);
        take_message(hub, first + i, 50);
        node_close(&peers[i]);
    }
}

/* The calls to the device in 100 polls.  With no timer or work pending, peers can be found only
 * through two tables, and those are taken away: a poll that looked at one peer would crash. */
static uint64_t cost_of_empty_polls(struct rig *rig, struct node *hub)
{
    rig_run(rig, 3 * SECOND); /* for the last timers to run out */
    uint64_t calls = hub->devices[0]->calls;
    uint32_t **conns = hub->ips->conns.slots;
    uint64_t **peers = hub->mq.host.peers.slots;

    hub->ips->conns.slots = NULL;
    hub->mq.host.peers.slots = NULL;
    for (unsigned i = 0; i < 100; i++) {
        rig_run(rig, SECOND);
        assert_int_equal(ips_progress(hub->ips, rig->world.now), 0);
        assert_true(ips_deadline(hub->ips) == NEVER);
    }
    hub->ips->conns.slots = conns;
    hub->mq.host.peers.slots = peers;
    return hub->devices[0]->calls - calls;
}

static void meet_many_peers(struct rig *rig)
{
    struct node *hub = &rig->nodes[A];

    rig->world.link = world_carry;
    node_open(hub, &rig->world, &rig->specs[A]);
    meet_peers(rig, hub, 0, 10);
    uint64_t cost = cost_of_empty_polls(rig, hub);
    size_t bytes = memory_bytes_in_use();

    for (unsigned met = 10; met < MANY; met += AT_ONCE)
        meet_peers(rig, hub, met, MIN(AT_ONCE, MANY - met));
    assert_int_equal(ips_counters(hub->ips)->connects, MANY);
    assert_int_equal(ips_counters(hub->ips)->disconnects, 0);
    assert_in_range((memory_bytes_in_use() - bytes) / (MANY - 10), 1, 511);
    assert_int_equal(cost_of_empty_polls(rig, hub), cost);
}

static void long_scale__100000_idle_peers_over_udp(void **state)
{
    meet_many_peers(*state);
}

static void scale__100000_idle_peers_on_an_adapter(void **state)
{
    rig_use(*state, personality_adapter());
    meet_many_peers(*state);
}

static void scale__a_burst_to_many_peers_gives_its_memory_back(void **state)
{
    static struct node peers[AT_ONCE];
    struct rig *rig = *state;
    struct node *hub = &rig->nodes[A];

    rig->world.link = world_carry;
    node_open(hub, &rig->world, &rig->specs[A]);
    for (unsigned i = 0; i < AT_ONCE; i++) {
        struct node_spec spec = node_spec_default(1 + i, hub->spec.personality);

        node_open(&peers[i], &rig->world, &spec);
        node_connect(hub, node_peer(hub, node_epid(&peers[i])));
    }
    rig_run_until_idle(rig);
    size_t before = memory_bytes_in_use();

    for (unsigned i = 0; i < AT_ONCE; i++)
        send_message(hub, node_epid(&peers[i]), i, 30000);
    assert_true(memory_bytes_in_use() > before + 3 * MIB);
    rig_run_until_idle(rig);
    for (unsigned i = 0; i < AT_ONCE; i++)
        node_close(&peers[i]);
    size_t after = memory_bytes_in_use();

    node_close(hub);
    assert_in_range(after - memory_bytes_in_use(), 0, 3 * MIB / 2);
}

/* Returns how many keepalives @hub sends in 4 s.  They go in turn, so none is repeated early. */
static uint64_t count_keepalives(struct rig *rig, struct node *hub)
{
    ips_keep_alive(hub->ips, rig->world.now);
    uint64_t before = ips_counters(hub->ips)->keepalives_sent;

    for (unsigned i = 0; i < 40; i++) {
        rig_run(rig, 100 * MILLISECOND);
        ips_keep_alive(hub->ips, rig->world.now);
    }
    return ips_counters(hub->ips)->keepalives_sent - before;
}

static void scale__keepalives_reach_1000_peers_in_4_s_and_go_no_faster_for_more(void **state)
{
    struct rig *rig = *state;
    struct node *hub = &rig->nodes[A];

    rig->world.link = world_carry;
    rig->specs[A].personality.bounces = false;
    node_open(hub, &rig->world, &rig->specs[A]);
    for (unsigned met = 0; met < 5000; met += AT_ONCE) {
        if (met == 1000)
            assert_in_range(count_keepalives(rig, hub), 1000, 1300);
        meet_peers(rig, hub, met, AT_ONCE);
    }
    assert_in_range(count_keepalives(rig, hub), 1000, 1300);
}

static struct {
    unsigned awaited[SENDERS];
    uint64_t finished[SENDERS];
} incast;

static void note_arrivals(struct node *receiver)
{
    struct request *receive;

    while ((receive = node_take_completion(receiver))) {
        const struct ptl_msg *status = &receive->msg;
        unsigned sender = status->tag.low;

        assert_int_equal(status->status, STATUS_OK);
        assert_true(memcmp(status->buffer, pattern_for(sender), status->capacity) == 0);
        incast.awaited[sender]--;
        incast.finished[sender] = receiver->world->now;
        mq_free_request(receive);
    }
}

/* The receiver takes packets at a quarter of the rate at which one sender can send them. */
static void run_incast(struct rig *rig, uint32_t length, unsigned count)
{
    static struct node senders[SENDERS];
    struct node *receiver = &rig->nodes[A];
    uint8_t *buffers = memory_take((size_t)SENDERS * length);
    uint64_t fastest = NEVER, slowest = 0;

    rig->world.link = world_carry;
    rig->specs[A].packet_cost = 4700;
    node_open(receiver, &rig->world, &rig->specs[A]);
    receiver->after_pass = note_arrivals;
    for (unsigned i = 0; i < SENDERS; i++) {
        struct node_spec spec = node_spec_default(1 + i, personality_udp());

        spec.wake_delay += i * MICROSECOND;
        node_open(&senders[i], &rig->world, &spec);
        node_connect(&senders[i], node_peer(&senders[i], node_epid(receiver)));
    }
    rig_run_until_idle(rig);
    uint64_t start = rig->world.now;

    for (unsigned i = 0; i < SENDERS * count; i++) {
        unsigned sender = i % SENDERS;

        incast.awaited[sender]++;
        receive_tagged(&receiver->mq, (struct pattern){ .low = sender, .low_mask = UINT64_MAX },
                       buffers + sender * length, length, NULL);
        send_message(&senders[sender], node_epid(receiver), sender, length);
    }
    rig_run_until_idle(rig);
    for (unsigned i = 0; i < SENDERS; i++) {
        assert_int_equal(incast.awaited[i], 0);
        fastest = MIN(fastest, incast.finished[i] - start);
        slowest = MAX(slowest, incast.finished[i] - start);
        node_close(&senders[i]);
    }
    assert_in_range(slowest, fastest, 2 * fastest);
    assert_in_range(slowest, 1, 2 * rig->specs[A].packet_cost * SENDERS * count * length / 1408);
    free(buffers);
}

static void incast__eight_eager_senders_share_the_queue_and_finish_fairly(void **state)
{
    struct rig *rig = *state;

    run_incast(rig, 32 * KIB, 128);
    assert_int_equal(rig->nodes[A].devices[0]->overflows, 0);
}

static void incast__eight_rendezvous_senders_share_the_queue_and_finish_fairly(void **state)
{
    struct rig *rig = *state;

    run_incast(rig, MIB, 4);
    assert_int_equal(rig->nodes[A].devices[0]->overflows, 0);
}

RIG_GROUP("scale", RIG_TEST(long_scale__100000_idle_peers_over_udp),
          RIG_TEST(scale__100000_idle_peers_on_an_adapter),
          RIG_TEST(scale__a_burst_to_many_peers_gives_its_memory_back),
          RIG_TEST(scale__keepalives_reach_1000_peers_in_4_s_and_go_no_faster_for_more),
          RIG_TEST(incast__eight_eager_senders_share_the_queue_and_finish_fairly),
          RIG_TEST(incast__eight_rendezvous_senders_share_the_queue_and_finish_fairly))
