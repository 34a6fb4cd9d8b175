/* The names in an address vector.  An address is an index, in both kinds of vector, and a name
 * that is inserted again gets the same one.  Each call takes the mutex. */
#pragma once

#include "base/map.h"
#include "fabric/name.h"

#include <pthread.h>

struct address_table {
    pthread_mutex_t mutex;
    struct address_entry **entries; /* by address; NULL where free */
    uint64_t room;
    uint64_t first_free; /* none before it is */
    struct map by_epid;
};

void address_table_init(struct address_table *table);
void address_table_fini(struct address_table *table);

/* FI_ADDR_NOTAVAIL without memory. */
fi_addr_t address_insert(struct address_table *table, const struct name *name);

/* Undoes one insertion.  Returns how many are left, or -1 if there was none. */
long address_remove(struct address_table *table, fi_addr_t address);

bool address_look_up(struct address_table *table, fi_addr_t address, struct name *name);

/* FI_ADDR_NOTAVAIL if it is not there. */
fi_addr_t address_find(struct address_table *table, epid_t epid);
