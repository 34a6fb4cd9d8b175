/* The rig's sends and receives. */
#include "rig.h"

#include "world/memory.h"
#include "world/pattern.h"

#include <stdlib.h>

enum { GUARD = 64, UNTOUCHED = 0xa5, TAKEN_BACK = 0x5a };

static struct rig_request *request_at_link(struct list *link)
{
    return container_of(link, struct rig_request, link);
}

static struct rig_request *new_request(struct rig *rig, uint32_t length, uint32_t offset)
{
    struct rig_request *request = memory_take(sizeof(*request));
    size_t alignment = length < HAL_PAGE ? 1 : HAL_PAGE;
    uint8_t *block = memory_take(alignment + offset + length + 2 * GUARD);

    *request = (struct rig_request){
        .block = block,
        .buffer =
            block + (ALIGN_UP((uintptr_t)block + GUARD, alignment) - (uintptr_t)block) + offset,
        .length = length,
    };
    memset(request->buffer - GUARD, UNTOUCHED, length + 2 * GUARD);
    list_append(&rig->requests, &request->link);
    return request;
}

static void assert_filled(const uint8_t *bytes, uint32_t length, uint8_t value)
{
    for (uint32_t i = 0; i < length; i++) {
        if (bytes[i] != value)
            fail_msg("a byte landed outside a buffer, or after its request had completed");
    }
}

static void complete(struct rig_request *request, const struct ptl_msg *msg, uint64_t now)
{
    request->handle = NULL;
    request->completed = now;
    request->error = msg->status;
    if (!request->is_send) {
        request->key = (uint32_t)msg->tag.low;
        request->received = msg->wanted;
        if (memcmp(request->buffer, pattern_for(request->key), request->received) != 0)
            fail_msg("message %u has wrong data", request->key);
    }
    memset(request->buffer, TAKEN_BACK, request->length);
}

void rig_reap(struct node *node)
{
    struct request *done;

    while ((done = node_take_completion(node))) {
        complete(done->msg.context, &done->msg, node->world->now);
        mq_free_request(done);
    }
}

static struct rig_request *posted(struct node *node, struct rig_request *request,
                                  struct request *handle)
{
    assert_non_null(handle);
    request->handle = handle;
    rig_reap(node);
    node_reschedule(node);
    return request;
}

struct rig_request *rig_send_at(struct rig *rig, enum side side, uint32_t length,
                                enum completion_level level)
{
    struct rig_request *send = new_request(rig, length, 0);

    assert_in_range(length, 0, PATTERN_MAX);
    send->is_send = true;
    send->key = rig->next_key++;
    memcpy(send->buffer, pattern_for(send->key), length);
    struct outgoing outgoing = { rig_peer(rig, side), send->key, .level = level, .context = send };

    return posted(&rig->nodes[side], send,
                  mq_isend(&outgoing, (struct buffer){ send->buffer, length, NULL }));
}

struct rig_request *rig_send(struct rig *rig, enum side side, uint32_t length)
{
    return rig_send_at(rig, side, length, LEVEL_COPIED);
}

struct rig_request *rig_send_synchronously(struct rig *rig, enum side side, uint32_t length)
{
    return rig_send_at(rig, side, length, LEVEL_MATCHED);
}

static struct rig_request *post_receive(struct node *node, struct rig_request *receive,
                                        struct pattern pattern)
{
    return posted(node, receive,
                  receive_tagged(&node->mq, pattern, receive->buffer, receive->length, receive));
}

struct rig_request *rig_receive_at(struct rig *rig, enum side side, uint32_t length,
                                   uint32_t offset)
{
    struct rig_request *receive = new_request(rig, length, offset);

    receive->side = side;
    return post_receive(&rig->nodes[side], receive, (struct pattern){ 0 });
}

struct rig_request *rig_receive(struct rig *rig, enum side side, uint32_t length)
{
    return rig_receive_at(rig, side, length, 0);
}

struct rig_request *rig_receive_from_peer(struct rig *rig, enum side side, uint32_t length)
{
    struct rig_request *receive = new_request(rig, length, 0);

    receive->side = side;
    return post_receive(&rig->nodes[side], receive,
                        (struct pattern){ .source = rig_peer(rig, side) });
}

struct rig_request *rig_receive_matching(struct rig *rig, enum side side, uint32_t length,
                                         struct pattern pattern)
{
    struct rig_request *receive = new_request(rig, length, 0);

    receive->side = side;
    return post_receive(&rig->nodes[side], receive, pattern);
}

struct rig_request *rig_transfer(struct rig *rig, uint32_t length)
{
    struct rig_request *receive = rig_receive(rig, B, length);

    rig_send(rig, A, length);
    return receive;
}

void rig_assert_delivered(struct rig *rig)
{
    int64_t last_key[SIDES] = { -1, -1 }, bytes_missing = 0, messages_missing = 0;

    list_for_each(at, &rig->requests) {
        const struct rig_request *request = request_at_link(at);

        if (request->handle || request->error)
            fail_msg("a %s of %u bytes %s", request->is_send ? "send" : "receive", request->length,
                     request->handle ? "has not completed" : "failed");
        bytes_missing += request->is_send ? request->length : -(int64_t)request->received;
        messages_missing += request->is_send ? 1 : -1;
        if (!request->is_send) {
            assert_true(request->key > last_key[request->side]);
            last_key[request->side] = request->key;
        }
    }
    assert_int_equal(messages_missing, 0);
    assert_int_equal(bytes_missing, 0);
}

void rig_free_requests(struct rig *rig)
{
    list_for_each_safe(at, &rig->requests) {
        struct rig_request *request = request_at_link(at);

        assert_null(request->handle);
        assert_filled(request->buffer - GUARD, GUARD, UNTOUCHED);
        assert_filled(request->buffer, request->length, TAKEN_BACK);
        assert_filled(request->buffer + request->length, GUARD, UNTOUCHED);
        free(request->block);
        free(request);
    }
}
