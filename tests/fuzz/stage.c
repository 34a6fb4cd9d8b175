#include "stage.h"

#include "world/memory.h"
#include "world/pattern.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Only a build with AddressSanitizer has these, and it is the only one that links this file. */
void __asan_poison_memory_region(const volatile void *start, size_t size);
void __asan_unpoison_memory_region(const volatile void *start, size_t size);

enum { MOST_EVENTS = 1500, MOST_STEPS = 64, LONGEST_MESSAGE = 96 * KIB };

void world_fail(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    abort();
}

static unsigned take_bits(uint32_t *word, unsigned count)
{
    unsigned bits = *word & ((1U << count) - 1);

    *word >>= count;
    return bits;
}

static void choose_spec(struct node_spec *spec, unsigned side, unsigned kind, uint32_t *word)
{
    *spec = node_spec_default(side, kind == 0   ? personality_udp()
                                    : kind == 1 ? personality_adapter()
                                                : personality_tids());
    spec->config.network_eager_limit = take_bits(word, 1) ? 64 * KIB : KIB;
    spec->config.flow_credits = take_bits(word, 1) ? 3 : CONFIG_UNSET;
    spec->config.rendezvous_window = take_bits(word, 1) ? 16 * KIB : CONFIG_UNSET;
    spec->config.coalesce_acks = !take_bits(word, 1);
    spec->config.unexpected_mib = !take_bits(word, 1);
    spec->config.peer_timeout_s = 2;
    spec->rails = 1 + take_bits(word, 1);
    if (kind) {
        spec->personality.caps.psn_bits = take_bits(word, 1) ? 24 : 31;
        spec->personality.caps.has_dma = !take_bits(word, 1);
        spec->personality.checks_flows = !take_bits(word, 1);
    }
}

static bool refuses_memory(void *context)
{
    struct stage *stage = context;

    if (stage->allocations_to_pass) {
        stage->allocations_to_pass--;
        return false;
    }
    if (!stage->allocations_to_fail)
        return false;
    stage->allocations_to_fail--;
    return true;
}

struct stage *stage_prepare(const uint8_t **input, size_t *size)
{
    static struct stage stage;
    uint32_t word = 0;
    size_t taken = MIN(*size, sizeof(word));

    copy_bytes(&word, *input, taken);
    *input += taken;
    *size -= taken;
    stage = (struct stage){ .events_left = MOST_EVENTS };
    world_init(&stage.world);
    stage.world.link = meddler_link;
    unsigned kind = take_bits(&word, 2);

    choose_spec(&stage.specs[0], 0, kind, &word);
    choose_spec(&stage.specs[1], 1, kind, &word);
    stage.specs[0].config.checksum = stage.specs[1].config.checksum = take_bits(&word, 3) == 7;
    stage.spare_bits = word;
    return &stage;
}

static void free_completed(struct node *node)
{
    struct request *request;

    while ((request = node_take_completion(node))) {
        free(request->msg.context);
        mq_free_request(request);
    }
}

static void open_node(struct stage *stage, unsigned side)
{
    memory_set_judge(NULL, NULL);
    node_open(&stage->nodes[side], &stage->world, &stage->specs[side]);
    stage->nodes[side].after_pass = free_completed;
    memory_set_judge(refuses_memory, stage);
}

void stage_open(struct stage *stage)
{
    stage->blocks_before = memory_blocks_in_use();
    open_node(stage, 0);
    open_node(stage, 1);
}

void stage_run(struct stage *stage, uint64_t duration)
{
    uint64_t end = stage->world.now + duration;

    while (stage->events_left && world_step(&stage->world, end))
        stage->events_left--;
    stage->world.now = end;
}

void stage_play(struct stage *stage, action_fn *const *actions, size_t action_count,
                const uint8_t *input, size_t size)
{
    for (size_t i = 0; i < MIN(size / sizeof(struct step), MOST_STEPS); i++) {
        struct step step;

        memcpy(&step, input + i * sizeof(step), sizeof(step));
        actions[step.action % action_count](stage, &step);
        for (unsigned side = 0; side < 2; side++) {
            stage->nodes[side].after_pass(&stage->nodes[side]);
            node_reschedule(&stage->nodes[side]);
        }
    }
    stage_run(stage, 10 * MILLISECOND);
}

void stage_close(struct stage *stage)
{
    node_close(&stage->nodes[0]);
    node_close(&stage->nodes[1]);
    memory_set_judge(NULL, NULL);
    for (size_t i = 0; i < ARRAY_SIZE(stage->last); i++)
        free(stage->last[i]);
    world_fini(&stage->world);
    if (memory_blocks_in_use() != stage->blocks_before)
        world_fail("memory has leaked");
}

static struct node *node_of(struct stage *stage, const struct step *step)
{
    return &stage->nodes[step->side % 2];
}

struct peer *stage_peer(struct stage *stage, unsigned side)
{
    return node_peer(&stage->nodes[side % 2], node_epid(&stage->nodes[(side + 1) % 2]));
}

static uint32_t length_of(const struct step *step)
{
    return step->value % LONGEST_MESSAGE >> step->how % 16;
}

/* A buffer at a fixed place in its page, in a @block of which the rest is out of bounds. */
static uint8_t *make_buffer(const struct step *step, uint8_t **block)
{
    uint32_t length = length_of(step), offset = step->how / 16, size = HAL_PAGE + offset + length;

    *block = memory_take(size);
    uint8_t *buffer = *block + (-(uintptr_t)*block % HAL_PAGE) + offset;

    __asan_poison_memory_region(*block, size);
    __asan_unpoison_memory_region(buffer, length);
    return buffer;
}

void act_send(struct stage *stage, const struct step *step)
{
    struct peer *peer = stage_peer(stage, step->side);
    struct envelope envelope = { .length = length_of(step) };
    uint8_t *block;

    if (!peer || node_of(stage, step)->mq.closing)
        return;
    uint8_t *buffer = memcpy(make_buffer(step, &block), pattern_for(0), envelope.length);

    if (step->what % 4 == 3)
        mq_send_active(peer, envelope, buffer);
    else if (send_tagged(peer, envelope, buffer, step->what % 4 == 2, block))
        return;
    free(block);
}

void act_receive(struct stage *stage, const struct step *step)
{
    struct pattern pattern = { .source = step->what % 2 ? stage_peer(stage, step->side) : NULL };
    struct mq *mq = &node_of(stage, step)->mq;
    uint8_t *block, *buffer = make_buffer(step, &block);

    if (mq->closing || !receive_tagged(mq, pattern, buffer, length_of(step), block))
        free(block);
}

/* A send and its receive, which chance would seldom put together. */
void act_transfer(struct stage *stage, const struct step *step)
{
    struct step receive = *step;

    receive.side++;
    act_receive(stage, &receive);
    act_send(stage, step);
}

void act_wait(struct stage *stage, const struct step *step)
{
    stage_run(stage, (10 + step->what % 10) * MICROSECOND << step->how % 22);
}

void act_connect(struct stage *stage, const struct step *step)
{
    struct peer *peer = stage_peer(stage, step->side);

    if (peer && !node_of(stage, step)->mq.closing)
        node_connect(node_of(stage, step), peer);
}

void act_disconnect(struct stage *stage, const struct step *step)
{
    struct peer *peer = stage_peer(stage, step->side);

    if (peer && peer->state == PEER_UP)
        peer->ops->reset(peer);
    else if (peer && peer->state == PEER_CONNECTING)
        ips_abandon_connect(peer);
}

void act_close(struct stage *stage, const struct step *step)
{
    mq_begin_closing(&node_of(stage, step)->mq);
    if (step->what % 2)
        ips_begin_closing(node_of(stage, step)->ips, stage->world.now);
}

void act_restart(struct stage *stage, const struct step *step)
{
    node_close(node_of(stage, step));
    stage->specs[step->side % 2].seed += step->what % 2 ? 1 : 1 << EPID_INCARNATION_BITS;
    open_node(stage, step->side % 2);
}

void act_starve(struct stage *stage, const struct step *step)
{
    stage->allocations_to_pass = step->what % 8;
    stage->allocations_to_fail = step->how % 8;
}

void act_upset_device(struct stage *stage, const struct step *step)
{
    struct node *node = node_of(stage, step);
    struct device *device = node->devices[step->how % node->spec.rails];

    if (step->what % 8 < 3)
        device_raise(device, 1U << step->what % 8);
    else if (step->what % 8 == 3)
        device->refuses_regions = !device->refuses_regions;
    else
        device->full_until = stage->world.now + step->value % MILLISECOND;
}

void act_narrow_path(struct stage *stage, const struct step *step)
{
    stage->world.path_mtu = step->value % (2 * KIB);
}

void act_cut_rails(struct stage *stage, const struct step *step)
{
    stage->cut_rails = step->what % 4;
}
