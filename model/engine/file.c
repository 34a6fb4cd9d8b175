#include "file.h"
#include "first_touch.h"
#include "node.h"
#include "pio.h"
#include "rules.h"
#include "sdma.h"
#include "server.h"
#include "stats.h"
#include "tid.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static struct file *files;

void *shared_memory_create(size_t size, int *fd)
{
    void *memory = MAP_FAILED;

    *fd = memfd_create("hfi1", MFD_CLOEXEC);
    if (*fd >= 0 && ftruncate(*fd, (off_t)size) == 0)
        memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
    if (memory == MAP_FAILED)
        die("cannot create %zu bytes of device memory: %s", size, strerror(errno));
    return memory;
}

struct file *file_create(struct node *node, unsigned unit, int *page_fd)
{
    static uint64_t last_id;
    struct file *file = allocate(sizeof(*file));

    *file = (struct file){ .next = files, .id = ++last_id, .node = node };
    file->unit = &node->units[unit];
    file->page = shared_memory_create(PAGE, page_fd);
    file->page->id = file->id;
    file->page->reads_first = options.quirks & QUIRK_READ_FIRST;
    node->files++;
    return files = file;
}

void file_attach(struct file *file, struct context *context, unsigned sub, pid_t owner)
{
    file->context = context;
    file->sub = sub;
    file->page->owner = file->owner = owner;
    if (options.kill_sharer && context_sharers(context) > 1)
        file->page->kill_point = options.kill_in_body ? KILL_BODY : KILL_RESERVED;
    file->events = context_data(context, MAPPING_EVENTS, sub);
    *file->events = 0;
    memset(context_data(context, MAPPING_COMPLETIONS, sub), 0,
           context_mapping_length(context, MAPPING_COMPLETIONS));
    file->invalidated = allocate(options.tids * sizeof(*file->invalidated));
    context->files[sub] = file;
}

/* Each mapping comes from an open of its own, which holds this lock.  The kernel drops the lock
 * with the last copy of the mapping, in whatever process. */
static struct flock mapping_lock(const struct file *file, short type)
{
    return (struct flock){ .l_type = type, .l_start = file->sub, .l_len = 1 };
}

int file_open_memory(const struct file *file, bool writable)
{
    struct flock lock = mapping_lock(file, F_RDLCK);
    char path[64];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", file->context->memory);
    int fd = open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (fcntl(fd, F_OFD_SETLK, &lock) < 0)
        die("cannot lock device memory: %s", strerror(errno));
    return fd;
}

static bool is_mapped(const struct file *file)
{
    struct flock lock = mapping_lock(file, F_WRLCK);

    return file->context && fcntl(file->context->memory, F_OFD_GETLK, &lock) == 0 &&
           lock.l_type != F_UNLCK;
}

static void release(struct file *file)
{
    struct context *context = file->context;
    struct file **link = &files;

    while (*link != file)
        link = &(*link)->next;
    *link = file->next;
    if (context) {
        pio_drain(context);
        pio_inspect(context);
        context->files[file->sub] = NULL;
        if (!context_user(context))
            context_destroy(context);
    }
    first_touch_forget(file);
    file->node->files--;
    munmap(file->page, PAGE);
    free(file->invalidated);
    free(file);
}

void file_close(struct file *file)
{
    loop_remove(&file->socket);
    server_forget_calls(file);
    file->page->closed = true;
    if (file->context) {
        sdma_abort_all(file);
        tids_free_all(file);
    }
    if (!is_mapped(file))
        release(file);
}

static bool holds_device_memory(pid_t pid, uint64_t address, uint64_t length)
{
    for (const struct file *file = files; file; file = file->next)
        for (unsigned type = 0; file->owner == pid && type < MAPPING_TYPES; type++)
            if (range_overlaps(&file->page->mapped[type], address, length))
                return true;
    return false;
}

int file_check_pin(const struct file *file, pid_t pid, uint64_t address, uint64_t length)
{
    if (pid != file->owner)
        return rule_broken(RULE_PIN_FOREIGN, pid, "process %d did", file->owner);
    if (holds_device_memory(pid, address, length))
        return rule_broken(RULE_PIN_DEVICE, pid, "a buffer at %#" PRIx64, address);
    if (options.unpinnable && random_below(options.unpinnable) == 0) {
        stats.refused_pins++;
        return -EFAULT;
    }
    return 0;
}

struct file *files_first(void)
{
    return files;
}

struct file *file_with_id(uint64_t id)
{
    struct file *file = files;

    while (file && file->id != id)
        file = file->next;
    return file;
}

bool files_exist(void)
{
    return files != NULL;
}

void files_release_unmapped(void)
{
    for (struct file *file = files, *next; file; file = next) {
        next = file->next;
        if (file->socket.fd < 0 && !is_mapped(file))
            release(file);
    }
}

void files_settle(void)
{
    for (struct file *file = files, *next; file; file = next) {
        next = file->next;
        if (file->socket.fd >= 0 && watch_pending(&file->socket, POLLHUP))
            file_close(file);
    }
    files_release_unmapped();
}

void files_wake(const struct context *context)
{
    stats.wakeups++;
    for (unsigned sub = 0; sub < context_sharers(context); sub++)
        if (context->files[sub] && context->files[sub]->socket.fd >= 0)
            send(context->files[sub]->socket.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}
