#include "base/ids.h"

#include "base/random.h"

#include <stdlib.h>

static bool ids_grow(struct ids *ids)
{
    uint32_t size = MAX(2 * ids->size, 16);
    uint32_t **slots = calloc(size, sizeof(*slots));

    if (!slots)
        return false;
    for (uint32_t i = 0; i < ids->size; i++) {
        if (ids->slots[i])
            slots[*ids->slots[i] & (size - 1)] = ids->slots[i];
    }
    free(ids->slots);
    ids->slots = slots;
    ids->size = size;
    return true;
}

void ids_fini(struct ids *ids)
{
    free(ids->slots);
    *ids = (struct ids){ 0 };
}

bool ids_assign(struct ids *ids, uint32_t *id)
{
    if (2 * ids->count >= ids->size && !ids_grow(ids))
        return false;
    do
        *id = (uint32_t)random_next(&ids->random);
    while (!*id || ids->slots[*id & (ids->size - 1)]);
    ids->slots[*id & (ids->size - 1)] = id;
    ids->count++;
    return true;
}

void ids_release(struct ids *ids, uint32_t *id)
{
    if (!*id)
        return;
    ids->slots[*id & (ids->size - 1)] = NULL;
    ids->count--;
    *id = 0;
}
