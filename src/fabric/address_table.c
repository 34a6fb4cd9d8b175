#include "fabric/address_table.h"

#include <stdlib.h>

struct address_entry {
    struct name name;
    fi_addr_t address;
    long insertions;
};

void address_table_init(struct address_table *table)
{
    *table = (struct address_table){ .mutex = PTHREAD_MUTEX_INITIALIZER };
}

void address_table_fini(struct address_table *table)
{
    for (uint64_t i = 0; i < table->room; i++)
        free(table->entries[i]);
    free(table->entries);
    map_fini(&table->by_epid);
}

static struct address_entry *entry_at(const struct address_table *table, fi_addr_t address)
{
    return address < table->room ? table->entries[address] : NULL;
}

static struct address_entry *entry_with(const struct address_table *table, epid_t epid)
{
    uint64_t *key = map_find(&table->by_epid, epid);

    return key ? container_of(key, struct address_entry, name.epid) : NULL;
}

static bool find_free_address(struct address_table *table)
{
    while (entry_at(table, table->first_free))
        table->first_free++;
    if (table->first_free < table->room)
        return true;
    uint64_t room = MAX(2 * table->room, 64);
    struct address_entry **entries = reallocarray(table->entries, room, sizeof(*entries));

    if (!entries)
        return false;
    memset(entries + table->room, 0, (room - table->room) * sizeof(*entries));
    table->entries = entries;
    table->room = room;
    return true;
}

static struct address_entry *add_entry(struct address_table *table, const struct name *name)
{
    struct address_entry *entry =
        find_free_address(table) && map_reserve(&table->by_epid) ? malloc(sizeof(*entry)) : NULL;

    if (!entry)
        return NULL;
    *entry = (struct address_entry){ *name, table->first_free, 0 };
    table->entries[entry->address] = entry;
    map_add(&table->by_epid, &entry->name.epid);
    return entry;
}

fi_addr_t address_insert(struct address_table *table, const struct name *name)
{
    fi_addr_t address = FI_ADDR_NOTAVAIL;

    pthread_mutex_lock(&table->mutex);
    struct address_entry *entry = entry_with(table, name->epid);

    if (!entry)
        entry = add_entry(table, name);
    if (entry) {
        entry->insertions++;
        address = entry->address;
    }
    pthread_mutex_unlock(&table->mutex);
    return address;
}

long address_remove(struct address_table *table, fi_addr_t address)
{
    pthread_mutex_lock(&table->mutex);
    struct address_entry *entry = entry_at(table, address);
    long left = entry ? --entry->insertions : -1;

    if (!left) {
        map_remove(&table->by_epid, &entry->name.epid);
        table->entries[address] = NULL;
        table->first_free = MIN(table->first_free, address);
        free(entry);
    }
    pthread_mutex_unlock(&table->mutex);
    return left;
}

bool address_look_up(struct address_table *table, fi_addr_t address, struct name *name)
{
    pthread_mutex_lock(&table->mutex);
    const struct address_entry *entry = entry_at(table, address);

    if (entry)
        *name = entry->name;
    pthread_mutex_unlock(&table->mutex);
    return entry != NULL;
}

fi_addr_t address_find(struct address_table *table, epid_t epid)
{
    pthread_mutex_lock(&table->mutex);
    const struct address_entry *entry = entry_with(table, epid);
    fi_addr_t address = entry ? entry->address : FI_ADDR_NOTAVAIL;

    pthread_mutex_unlock(&table->mutex);
    return address;
}
