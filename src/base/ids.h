/* Names objects to peers by 32-bit ids, which a stale or damaged message is unlikely to hit.
 *
 * An id is drawn at random until its low bits pick a free slot, so a lookup is one load and one
 * comparison.  Doubling the table keeps distinct slots distinct.  All zeroes is an empty table. */
#pragma once

#include "base/compiler.h"

struct ids {
    uint32_t **slots; /* each NULL, or the address of an object's id */
    uint32_t size;    /* zero or a power of two */
    uint32_t count;
    uint64_t random; /* the generator's state, which the owner may seed */
};

void ids_fini(struct ids *ids);

/* Stores a fresh id, never 0, at @id.  False when memory has run out. */
bool ids_assign(struct ids *ids, uint32_t *id);

/* Forgets the id at @id, if it is not 0, and sets it to 0. */
void ids_release(struct ids *ids, uint32_t *id);

/* Returns the address at which @id was assigned, or NULL. */
static inline uint32_t *ids_find(const struct ids *ids, uint32_t id)
{
    uint32_t *found = ids->size ? ids->slots[id & (ids->size - 1)] : NULL;

    return found && *found == id ? found : NULL;
}
