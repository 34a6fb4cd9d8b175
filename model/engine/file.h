/* One open of a device.  It lasts until every descriptor for it is closed and every mapping made
 * through it is gone. */
#ifndef MODEL_FILE_H
#define MODEL_FILE_H

#include "context.h"
#include "loop.h"

struct node;
struct sdma_request;

struct file {
    struct watch socket; /* its fd is negative once the descriptors are closed */
    struct file *next;
    uint64_t id;
    struct node *node;
    struct unit *unit;
    struct file_page *page;

    struct context *context; /* NULL until assigned */
    unsigned sub;
    pid_t owner;
    _Atomic uint64_t *events;
    size_t locked_bytes;

    struct sdma_request *requests; /* in flight, oldest first */
    unsigned tid_entries, tid_pages;
    uint32_t *invalidated;
    unsigned invalidated_count;
};

/* Zeroed memory that can be passed on as @fd. */
void *shared_memory_create(size_t size, int *fd);

/* The caller starts the watch, and closes @page_fd. */
struct file *file_create(struct node *node, unsigned unit, int *page_fd);
void file_attach(struct file *file, struct context *context, unsigned sub, pid_t owner);
/* Its last descriptor was closed.  This may free it. */
void file_close(struct file *file);
/* Opens the context's memory so that a mapping of it keeps the file alive.  May return -errno. */
int file_open_memory(const struct file *file, bool writable);
/* Whether @pid may pin the range: 0 or a negative errno. */
int file_check_pin(const struct file *file, pid_t pid, uint64_t address, uint64_t length);

struct file *files_first(void);
struct file *file_with_id(uint64_t id);
bool files_exist(void);
void files_release_unmapped(void);
/* Takes note of every close, exit and unmapping so far. */
void files_settle(void);
/* Wakes whoever sleeps on a descriptor of @context. */
void files_wake(const struct context *context);

#endif
