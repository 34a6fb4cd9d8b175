/* One word in each KiB of a buffer is spoilt beforehand, to show what has come. */
#include "switched/stream.h"

#include "world/memory.h"

#include <stdlib.h>
#include <string.h>

enum { LENGTH = 256 * KIB, DEPTH = 16, STEP = KIB, WORD = sizeof(uint64_t) };

struct slot {
    struct message message;
    uint64_t finished;
    uint8_t buffer[LENGTH];
};

struct stream {
    struct slot slots[DEPTH];
};

static uint32_t bytes_in(const struct slot *slot)
{
    const uint8_t *data = message_data();
    uint32_t bytes = 0;

    for (uint32_t at = 0; at < LENGTH; at += STEP)
        bytes += memcmp(slot->buffer + at, data + at, WORD) == 0 ? STEP : 0;
    return bytes;
}

static void send_slot(struct slot *slot)
{
    for (uint32_t at = 0; at < LENGTH; at += STEP)
        memset(slot->buffer + at, 0, WORD);
    message_send(&slot->message);
}

static void renew_slot(struct message *message)
{
    struct slot *slot = container_of(message, struct slot, message);

    if (bytes_in(slot) != LENGTH)
        world_fail("a message of a stream came with wrong data");
    slot->finished++;
    send_slot(slot);
}

struct stream *stream_open(struct node *from, struct node *to)
{
    struct stream *stream = memory_take(sizeof(*stream));

    for (struct slot *slot = stream->slots; slot < stream->slots + DEPTH; slot++) {
        slot->finished = 0;
        slot->message = (struct message){
            .arrived = renew_slot, .from = from, .to = to, .length = LENGTH, .buffer = slot->buffer
        };
        send_slot(slot);
    }
    return stream;
}

void stream_free(struct stream *stream)
{
    free(stream);
}

uint64_t stream_delivered(const struct stream *stream)
{
    uint64_t bytes = 0;

    for (const struct slot *slot = stream->slots; slot < stream->slots + DEPTH; slot++)
        bytes += slot->finished * LENGTH + bytes_in(slot);
    return bytes;
}
