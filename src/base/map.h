/* A hash set of objects, each found by a 64-bit key that it holds.  All zeroes is an empty map. */
#pragma once

#include "base/compiler.h"

struct map {
    uint64_t **slots; /* each NULL, or the address of an object's key */
    uint32_t size;    /* zero or a power of two */
    uint32_t count;
};

void map_fini(struct map *map);

/* Returns the address that was added for @key, or NULL. */
uint64_t *map_find(const struct map *map, uint64_t key);

/* Makes sure that the next map_add() succeeds.  False when memory has run out. */
bool map_reserve(struct map *map);

/* The key must not be in the map, nor change while it is.  False when memory has run out. */
bool map_add(struct map *map, uint64_t *key);
void map_remove(struct map *map, const uint64_t *key);
