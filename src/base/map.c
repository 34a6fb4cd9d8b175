#include "base/map.h"

#include "base/random.h"

#include <stdlib.h>

/* The slot that holds @key, or the empty one where it belongs. */
static uint64_t **find_slot(const struct map *map, uint64_t key)
{
    uint32_t mask = map->size - 1;
    uint32_t at = mix64(key) & mask;

    while (map->slots[at] && *map->slots[at] != key)
        at = (at + 1) & mask;
    return &map->slots[at];
}

static bool map_grow(struct map *map)
{
    struct map grown = { .size = MAX(2 * map->size, 16), .count = map->count };

    grown.slots = calloc(grown.size, sizeof(*grown.slots));
    if (!grown.slots)
        return false;
    for (uint32_t i = 0; i < map->size; i++) {
        if (map->slots[i])
            *find_slot(&grown, *map->slots[i]) = map->slots[i];
    }
    free(map->slots);
    *map = grown;
    return true;
}

void map_fini(struct map *map)
{
    free(map->slots);
    *map = (struct map){ 0 };
}

uint64_t *map_find(const struct map *map, uint64_t key)
{
    return map->size ? *find_slot(map, key) : NULL;
}

bool map_reserve(struct map *map)
{
    return 2 * map->count < map->size || map_grow(map);
}

bool map_add(struct map *map, uint64_t *key)
{
    if (!map_reserve(map))
        return false;
    *find_slot(map, *key) = key;
    map->count++;
    return true;
}

void map_remove(struct map *map, const uint64_t *key)
{
    uint32_t mask = map->size - 1;
    uint32_t at = find_slot(map, *key) - map->slots;

    map->slots[at] = NULL;
    map->count--;
    /* The rest of the run may have been pushed past the slot that is now empty. */
    for (at = (at + 1) & mask; map->slots[at]; at = (at + 1) & mask) {
        uint64_t *moved = map->slots[at];

        map->slots[at] = NULL;
        *find_slot(map, *moved) = moved;
    }
}
