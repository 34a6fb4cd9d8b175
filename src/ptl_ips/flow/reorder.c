#include "ptl_ips/flow/reorder.h"

#include "base/copy.h"

#include <stdlib.h>

static uint32_t psn_at(struct list *link)
{
    return container_of(link, struct reorder_entry, link)->psn;
}

/* Most packets belong at the end, which is therefore tried first. */
enum reorder_result reorder_insert(struct reorder_buffer *buffer, uint32_t psn,
                                   const struct hal_packet *packet)
{
    struct chain *entries = &buffer->entries;
    struct list *before = NULL;

    if (entries->first && !serial_before(psn_at(chain_last(entries)), psn)) {
        for (before = entries->first; serial_before(psn_at(before), psn);)
            before = before->next;
        if (psn_at(before) == psn)
            return REORDER_DUPLICATE;
    }
    struct reorder_entry *entry = malloc(sizeof(*entry) + packet->length);

    if (!entry)
        return REORDER_NO_MEMORY;
    entry->psn = psn;
    entry->length = packet->length;
    entry->header = *packet->header;
    copy_bytes(entry->payload, packet->payload, packet->length);
    chain_insert(entries, before, &entry->link);
    return REORDER_BUFFERED;
}

void reorder_drop_first(struct reorder_buffer *buffer)
{
    struct reorder_entry *entry = reorder_first(buffer);

    chain_remove(&buffer->entries, &entry->link);
    free(entry);
}

void reorder_clear(struct reorder_buffer *buffer)
{
    chain_for_each(at, &buffer->entries) {
        chain_remove(&buffer->entries, at);
        free(container_of(at, struct reorder_entry, link));
    }
}

uint32_t reorder_bitmap(const struct reorder_buffer *buffer, uint32_t base,
                        uint8_t bitmap[WIRE_MAX_WINDOW / 8])
{
    if (reorder_is_empty(buffer))
        return 0;
    uint32_t length = (psn_at(chain_last(&buffer->entries)) - base) / 8 + 1;

    memset(bitmap, 0, length);
    chain_for_each(at, &buffer->entries) {
        uint32_t bit = psn_at(at) - base;

        bitmap[bit / 8] |= 1 << bit % 8;
    }
    return length;
}
