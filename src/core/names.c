#include "core/names.h"

#include <stdio.h>
#include <stdlib.h>

struct host_name {
    uint64_t node;
    char name[];
};

const char *const ptl_names[PTL_KINDS] = { "self", "shm", "network" };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct map host_names;

static void lock_names(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock_names(void)
{
    pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void keep_names_across_forks(void)
{
    pthread_atfork(lock_names, unlock_names, unlock_names);
}

static bool remember_host_name(uint64_t node, const char *name)
{
    if (map_find(&host_names, node))
        return true;
    size_t size = strlen(name) + 1;
    struct host_name *entry = malloc(sizeof(*entry) + size);

    if (!entry)
        return false;
    entry->node = node;
    memcpy(entry->name, name, size);
    if (map_add(&host_names, &entry->node))
        return true;
    free(entry);
    return false;
}

bool names_add_host(uint64_t node, const char *name)
{
    lock_names();
    bool is_stored = remember_host_name(node, name);

    unlock_names();
    return is_stored;
}

void names_forget_hosts(void)
{
    lock_names();
    for (uint32_t i = 0; i < host_names.size; i++)
        free(host_names.slots[i]);
    map_fini(&host_names);
    unlock_names();
}

static const char *name_peer(epid_t epid, uint32_t rank, const char *label,
                             char text[PEER_NAME_MAX])
{
    char address[EPID_TEXT_MAX];

    lock_names();
    uint64_t *node = map_find(&host_names, epid_node(epid));

    if (!label && node)
        label = container_of(node, struct host_name, node)->name;
    epid_describe(epid, address);
    if (rank == RANK_UNKNOWN)
        snprintf(text, PEER_NAME_MAX, "%.100s%s%s", label ? label : "", label ? " at " : "",
                 address);
    else if (label)
        snprintf(text, PEER_NAME_MAX, "rank %u (%.100s) at %s", rank, label, address);
    else
        snprintf(text, PEER_NAME_MAX, "rank %u at %s", rank, address);
    unlock_names();
    return text;
}

const char *peer_name(const struct peer *peer, char text[PEER_NAME_MAX])
{
    return name_peer(peer->epid, load_relaxed(&peer->rank), peer->label, text);
}

const char *epid_name(epid_t epid, char text[PEER_NAME_MAX])
{
    return name_peer(epid, RANK_UNKNOWN, NULL, text);
}

const char *ep_describe(const struct endpoint *ep)
{
    return ep->transports[PTL_IPS] ? ep->transports[PTL_IPS]->devices[0] : "shared memory";
}
