/* The reorder buffer: copies of packets that came before their turn, in order of PSN. */
#pragma once

#include "ptl_ips/flow/chain.h"
#include "ptl_ips/path/wire.h"

struct reorder_buffer {
    struct chain entries;
};

struct reorder_entry {
    struct list link;
    uint32_t psn;
    uint32_t length;
    struct hal_header header;
    alignas(WIRE_RECORD_ALIGN) uint8_t payload[];
};

enum reorder_result { REORDER_BUFFERED, REORDER_DUPLICATE, REORDER_NO_MEMORY };

enum reorder_result reorder_insert(struct reorder_buffer *buffer, uint32_t psn,
                                   const struct hal_packet *packet);

static inline bool reorder_is_empty(const struct reorder_buffer *buffer)
{
    return !buffer->entries.first;
}

/* Of a buffer that is not empty. */
static inline struct reorder_entry *reorder_first(const struct reorder_buffer *buffer)
{
    return container_of(buffer->entries.first, struct reorder_entry, link);
}

void reorder_drop_first(struct reorder_buffer *buffer);
void reorder_clear(struct reorder_buffer *buffer);

/* Sets bit i of @bitmap if the packet with PSN @base + i is buffered, and returns the bytes used.
 * Every PSN must be under WIRE_MAX_WINDOW ahead of @base. */
uint32_t reorder_bitmap(const struct reorder_buffer *buffer, uint32_t base,
                        uint8_t bitmap[WIRE_MAX_WINDOW / 8]);
