#include "switched/bed.h"

#include "world/memory.h"
#include "world/pattern.h"

#include <stdlib.h>
#include <string.h>

enum {
    MTU = 1408,
    BURST = 44 * MTU,
    HEADER = sizeof(struct hal_header),
    /* About what Linux charges a socket for a full datagram, and for an empty one. */
    FULL_CHARGE = 2304,
    EMPTY_CHARGE = 832,
};

/* As src/hal_udp/udp.c has it on Ethernet. */
static struct personality personality_for(uint32_t adapter_mbit, uint32_t socket)
{
    struct personality personality = personality_udp();
    uint32_t socket_bytes = 2 * socket; /* the kernel doubles it */

    personality.caps.burst = BURST;
    personality.caps.grant_size = 16 * BURST;
    personality.caps.queue_bytes = socket_bytes / 5 * 2;
    personality.caps.link_gbps = adapter_mbit / 1000;
    personality.receive_room = socket_bytes / FULL_CHARGE * MTU;
    personality.receive_headers = socket_bytes / EMPTY_CHARGE;
    personality.send_room = socket_bytes / FULL_CHARGE * (HEADER + MTU);
    /* A device does not count the frame's overhead. */
    personality.bytes_per_us =
        MAX(1, adapter_mbit * (HEADER + MTU) / (8 * (FRAME_OVERHEAD + HEADER + MTU)));
    return personality;
}

uint64_t message_wire_bytes(uint32_t length)
{
    uint32_t more = length <= MTU ? 0 : (length - MTU - 1) / (MTU + HAL_SHORT_SAVING) + 1;

    return length + (1 + more) * (FRAME_OVERHEAD + HEADER) - more * HAL_SHORT_SAVING;
}

const uint8_t *message_data(void)
{
    return pattern_for(0);
}

void message_send(struct message *message)
{
    static uint8_t shared[LONGEST_MESSAGE];
    struct node *from = message->from, *to = message->to;
    struct bed *bed = container_of(from->world, struct bed, fabric.world);

    message->tag = bed->next_tag++;
    message->sent_at = from->world->now;
    if (!receive_tagged(&to->mq, (struct pattern){ .low = message->tag, .low_mask = UINT64_MAX },
                        message->buffer ? message->buffer : shared, message->length, message) ||
        !send_tagged(node_peer(from, node_epid(to)),
                     (struct envelope){ message->tag, 0, message->length }, message_data(), false,
                     NULL))
        world_fail("cannot post a message");
    node_reschedule(from);
    node_reschedule(to);
}

static void check_arrival(const struct message *message, const struct ptl_msg *status)
{
    uint32_t tail = MIN(message->length, 8), at = message->length - tail;

    if (status->tag.low != message->tag || status->length != message->length ||
        (tail && memcmp(status->buffer + at, message_data() + at, tail) != 0))
        world_fail("a message of %u bytes came wrong", message->length);
}

static void take_completions(struct node *node)
{
    struct request *request;

    while ((request = node_take_completion(node))) {
        struct message *message = request->msg.context;

        if (request->msg.status != STATUS_OK)
            world_fail("a request of %c ended with status %u", node->spec.name,
                       request->msg.status);
        if (message)
            check_arrival(message, &request->msg);
        mq_free_request(request);
        if (message)
            message->arrived(message);
    }
}

struct bed *bed_open(const struct fabric_spec *spec)
{
    struct bed *bed = memset(memory_take(sizeof(*bed)), 0, sizeof(*bed));

    fabric_init(&bed->fabric, spec);
    bed->adapter_mbit = MAX(spec->mbit, 1000);
    bed->socket = LARGE_SOCKET;
    return bed;
}

void bed_close(struct bed *bed)
{
    for (unsigned i = 0; i < bed->count; i++) {
        bed->nodes[i]->after_pass = NULL;
        node_close(bed->nodes[i]);
        free(bed->nodes[i]);
    }
    world_fini(&bed->fabric.world);
    free(bed);
}

struct node_spec bed_node_spec(const struct bed *bed)
{
    struct node_spec spec =
        node_spec_default(bed->count, personality_for(bed->adapter_mbit, bed->socket));

    spec.seed += bed->fabric.spec.seed * FABRIC_HOSTS;
    /* On a short path, waking must not outweigh the wire. */
    spec.wake_delay = MIN(spec.wake_delay, bed->fabric.spec.round_trip / 10);
    return spec;
}

struct node *bed_add(struct bed *bed, const struct node_spec *spec)
{
    struct node *node = aligned_alloc(alignof(struct node), sizeof(*node));

    node_open(node, &bed->fabric.world, spec);
    node->after_pass = take_completions;
    bed->nodes[bed->count++] = node;
    return node;
}

void bed_add_hosts(struct bed *bed, unsigned count)
{
    while (count--) {
        struct node_spec spec = bed_node_spec(bed);

        bed_add(bed, &spec);
    }
}

void bed_connect(struct node *a, struct node *b)
{
    if (node_connect(a, node_peer(a, node_epid(b))) || node_connect(b, node_peer(b, node_epid(a))))
        world_fail("cannot connect %c and %c", a->spec.name, b->spec.name);
}

void bed_connect_root(struct bed *bed)
{
    for (unsigned i = 1; i < bed->count; i++)
        bed_connect(bed->nodes[0], bed->nodes[i]);
}

void bed_connect_all(struct bed *bed)
{
    for (unsigned i = 0; i < bed->count; i++)
        for (unsigned j = 0; j < i; j++)
            bed_connect(bed->nodes[j], bed->nodes[i]);
}

void bed_start(struct bed *bed)
{
    struct fabric *fabric = &bed->fabric;
    double loss = fabric->spec.loss;

    fabric->spec.loss = 0;
    world_run(&fabric->world, 2 * SECOND);
    fabric->spec.loss = loss;
    for (unsigned i = 0; i < bed->count; i++)
        node_poll(bed->nodes[i]); /* so that no engine begins with a stale clock */
    memset(fabric->counts, 0, sizeof(fabric->counts));
    bed->sent_before += bed_sent(bed);
    bed->resent_before += bed_resent(bed);
}

bool bed_await(struct bed *bed, const unsigned *pending, uint64_t limit)
{
    struct world *world = &bed->fabric.world;
    uint64_t end = world->now + limit;

    while (*pending && world_step(world, end))
        continue;
    if (*pending)
        world->now = end;
    return !*pending;
}

uint64_t bed_sent(const struct bed *bed)
{
    uint64_t total = 0;

    for (unsigned i = 0; i < bed->count; i++)
        total += ips_counters(bed->nodes[i]->ips)->packets_sent;
    return total - bed->sent_before;
}

uint64_t bed_resent(const struct bed *bed)
{
    uint64_t total = 0;

    for (unsigned i = 0; i < bed->count; i++)
        total += ips_counters(bed->nodes[i]->ips)->packets_resent;
    return total - bed->resent_before;
}
