/* The devices that this process has open.  They are recognised by inode, so every way of copying
 * a descriptor works.  No lock is taken: hooks run in signal handlers and in forked children. */
#ifndef MODEL_SHIM_DEVICE_H
#define MODEL_SHIM_DEVICE_H

#include "channel.h"

struct device {
    atomic_uint references; /* the table holds one while it is listed */
    atomic_bool taken, listed;
    dev_t filesystem;
    ino_t inode;
    atomic_int recent_fd;
    struct file_page *page;
    struct context_view *_Atomic view; /* once a context is assigned */
};

/* Returns the node that this process runs on, or a negative errno. */
int device_bind_node(void);
/* Returns a descriptor, or a negative errno. */
int device_open(unsigned unit, bool close_on_exec);
/* Gives the engine and the table a chance to let go of what was just closed. */
void devices_settle(void);

bool devices_exist(void);
/* Returns a reference to the device behind @fd, or NULL.  Keeps errno. */
struct device *device_get(int fd);
/* Drops the reference to @previous and returns one to the next device; start with NULL. */
struct device *device_next(struct device *previous);
void device_put(struct device *device);

int64_t device_call(struct device *device, int fd, enum operation operation, uint64_t first,
                    uint64_t second);
int device_map_view(struct device *device);
/* Waits until other threads have reported what they freed: a late report would undo the
 * registration of new pages at the same address. */
void memory_await_releases(void);
/* Wakes the engine for any packet that this process has left in a PIO ring. */
void devices_kick(void);

#endif
