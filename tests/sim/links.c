#include "links.h"

#include "base/random.h"
#include "ptl_ips/wire.h"
#include "world/memory.h"
#include "world/pattern.h"

#include <stdlib.h>

enum { USUAL_BYTES_PER_US = 12 };

static struct links the_links;

static void carry_on_link(struct world *world, struct packet *packet, uint64_t delay)
{
    struct link *link = &the_links.rails[rail_of_locator(packet->from)];
    enum side side = packet->sender - 'a';
    bool is_more_data = packet->is_short && wire_flow(&packet->header);
    uint8_t opcode = is_more_data ? OP_DATA : packet->header.opcode;

    the_links.packets[opcode]++;
    link->bytes_from[side] += packet->length;
    link->resets_invited += wire_draws_reset(&packet->header);
    if (link->is_rejecting) {
        world_bounce(world, packet);
        return;
    }
    if (link->is_cut_from[side] || packet_width(packet) > link->mtu ||
        opcode == link->dropped_opcode ||
        random_next(&the_links.random) % 100 < link->loss_percent) {
        free(packet);
        return;
    }
    if (opcode == OP_DATA)
        link->longest_carried = MAX(link->longest_carried, packet_width(packet));
    world_carry(world, packet, delay + link->delay);
}

static void post_message(struct stream_slot *slot)
{
    struct stream *stream = slot->stream;
    struct rig *rig = the_links.rig;

    if (!*stream->next_length)
        stream->next_length = stream->lengths;
    slot->length = *stream->next_length++;
    slot->number = stream->posted++;
    slot->unfinished = 2;
    slot->posted = rig->world.now;
    slot->buffer = memory_take(slot->length + HAL_PAGE);
    assert_non_null(receive_tagged(
        &rig->nodes[!stream->from].mq, (struct pattern){ .source = rig_peer(rig, !stream->from) },
        slot->buffer + -(uintptr_t)slot->buffer % HAL_PAGE, slot->length, slot));
    assert_non_null(send_tagged(rig_peer(rig, stream->from),
                                (struct envelope){ slot->number, 0, slot->length },
                                pattern_for(slot->number), false, slot));
    node_reschedule(&rig->nodes[A]);
    node_reschedule(&rig->nodes[B]);
}

static void take_completion(const struct ptl_msg *msg)
{
    struct stream_slot *slot = msg->context;
    struct stream *stream = slot->stream;

    if (msg->status) {
        stream->failed++;
        stream->is_running = false;
    } else if (!msg->is_send) {
        assert_int_equal(msg->tag.low, slot->number);
        assert_int_equal(msg->wanted, slot->length);
        assert_true(memcmp(msg->buffer, pattern_for(slot->number), slot->length) == 0);
        stream->bytes += slot->length;
    }
    if (--slot->unfinished)
        return;
    stream->longest_wait = MAX(stream->longest_wait, the_links.rig->world.now - slot->posted);
    free(slot->buffer);
    if (stream->is_running)
        post_message(slot);
}

static void take_completions(struct node *node)
{
    struct request *done;

    while ((done = node_take_completion(node))) {
        take_completion(&done->msg);
        mq_free_request(done);
    }
}

static void note_change(struct peer *peer, const struct path_change *change)
{
    enum side side = peer == rig_peer(the_links.rig, A) ? A : B;

    (change->substitute ? the_links.failures_told : the_links.returns_told)[side]++;
}

struct links *links_connect(struct rig *rig, unsigned rails, const uint32_t *bytes_per_us)
{
    the_links = (struct links){ .rig = rig };
    rig->specs[A].rails = rig->specs[B].rails = rails;
    rig->world.link = carry_on_link;
    rig_open(rig);
    for (unsigned side = 0; side < SIDES; side++) {
        rig->nodes[side].mq.reports.path_changed = note_change;
        for (unsigned rail = 0; rail < rails; rail++) {
            the_links.rails[rail].mtu = UINT32_MAX;
            rig->nodes[side].devices[rail]->personality.bytes_per_us =
                bytes_per_us ? bytes_per_us[rail] : USUAL_BYTES_PER_US;
        }
    }
    rig_connect(rig);
    return &the_links;
}

void link_set_cut(struct link *link, bool is_cut)
{
    link->is_cut_from[A] = link->is_cut_from[B] = is_cut;
}

struct stream *stream_start(struct links *links, enum side from, const uint32_t *lengths,
                            unsigned depth)
{
    struct stream *stream = &links->streams[from];

    *stream = (struct stream){ from, lengths, depth, .is_running = true, .next_length = lengths };
    links->rig->nodes[A].after_pass = links->rig->nodes[B].after_pass = take_completions;
    node_poll(&links->rig->nodes[A]);
    node_poll(&links->rig->nodes[B]);
    for (unsigned i = 0; i < depth; i++) {
        stream->slots[i].stream = stream;
        post_message(&stream->slots[i]);
    }
    return stream;
}

static bool has_unfinished(const struct stream *stream)
{
    for (unsigned i = 0; i < stream->depth; i++) {
        if (stream->slots[i].unfinished)
            return true;
    }
    return false;
}

void streams_end(struct links *links, uint64_t limit)
{
    struct world *world = &links->rig->world;
    uint64_t deadline = world->now + limit;

    links->streams[A].is_running = links->streams[B].is_running = false;
    while (has_unfinished(&links->streams[A]) || has_unfinished(&links->streams[B])) {
        if (!world_step(world, deadline))
            fail_msg("a message has not completed");
    }
    links->rig->nodes[A].after_pass = links->rig->nodes[B].after_pass = rig_reap;
}

void streams_finish(struct links *links)
{
    streams_end(links, 30 * SECOND);
    for (unsigned side = 0; side < SIDES; side++) {
        assert_int_equal(links->streams[side].failed, 0);
        assert_int_equal(rig_counters(links->rig, side)->disconnects, 0);
    }
}

uint64_t link_bytes_in(struct links *links, struct link *link, enum side side, uint64_t duration)
{
    uint64_t before = link->bytes_from[side];

    rig_run(links->rig, duration);
    return link->bytes_from[side] - before;
}
