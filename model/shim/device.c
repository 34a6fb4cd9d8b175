#include "device.h"

#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { MAX_DEVICES = 1024 };

static struct device devices[MAX_DEVICES];
static atomic_uint slots_used, listed_count;

static void pause_briefly(void)
{
    syscall(SYS_nanosleep, &(struct timespec){ .tv_nsec = 1000000 }, NULL);
}

static uint64_t wanted_node(void)
{
    const char *text = getenv(NODE_VARIABLE);
    char *end;

    if (!text || !*text)
        return UINT64_MAX;
    uint64_t node = strtoull(text, &end, 10);
    return *end || node > INT32_MAX ? INT32_MAX : node;
}

int device_bind_node(void)
{
    struct request request = { .operation = OP_BIND, .arg = { wanted_node() } };
    int64_t node;

    while ((node = channel_ask(&request, NULL)) == -EAGAIN)
        pause_briefly();
    return (int)node;
}

/* Maps and closes @memory. */
static void *map_shared(int memory, size_t size)
{
    void *address =
        (void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0L);

    syscall(SYS_close, memory);
    return address == MAP_FAILED ? NULL : address;
}

static struct device *take_slot(void)
{
    for (unsigned i = 0; i < MAX_DEVICES; i++) {
        if (atomic_exchange(&devices[i].taken, true))
            continue;
        unsigned used = slots_used;
        while (used <= i && !atomic_compare_exchange_weak(&slots_used, &used, i + 1))
            ;
        return &devices[i];
    }
    return NULL;
}

static int list_device(int fd, int memory)
{
    struct file_page *page = map_shared(memory, PAGE);
    struct stat status;

    if (!page)
        return -ENOMEM;
    struct device *device = take_slot();
    if (!device) {
        syscall(SYS_munmap, page, PAGE);
        return -EMFILE;
    }
    syscall(SYS_fstat, fd, &status);
    device->filesystem = status.st_dev;
    device->inode = status.st_ino;
    device->recent_fd = fd;
    device->page = page;
    device->view = NULL;
    device->listed = true;
    device->references = 1;
    listed_count++;
    return fd;
}

static void unlist_closed(void)
{
    for (struct device *device = NULL; (device = device_next(device));) {
        if (device->page->closed && atomic_exchange(&device->listed, false)) {
            listed_count--;
            device_put(device);
        }
    }
}

int device_open(unsigned unit, bool close_on_exec)
{
    struct request request = { .operation = OP_OPEN, .arg = { wanted_node(), unit } };
    int fd = channel_connect(close_on_exec);
    int memory;

    if (fd < 0)
        return fd;
    unlist_closed();
    int result = (int)channel_exchange(fd, &request, &memory);
    if (result >= 0)
        result = list_device(fd, memory);
    if (result < 0)
        syscall(SYS_close, fd);
    return result;
}

void devices_settle(void)
{
    int saved = errno;

    channel_ask(&(struct request){ .operation = OP_SETTLE }, NULL);
    unlist_closed();
    errno = saved;
}

bool devices_exist(void)
{
    return listed_count > 0;
}

static bool try_reference(struct device *device)
{
    unsigned count = device->references;

    while (count && !atomic_compare_exchange_weak(&device->references, &count, count + 1))
        ;
    return count > 0;
}

void device_put(struct device *device)
{
    if (--device->references)
        return;
    syscall(SYS_munmap, device->page, PAGE);
    if (device->view)
        syscall(SYS_munmap, device->view, sizeof(struct context_view));
    device->taken = false;
}

struct device *device_next(struct device *previous)
{
    size_t i = previous ? (size_t)(previous - devices) + 1 : 0;

    if (previous)
        device_put(previous);
    for (; i < slots_used; i++)
        if (try_reference(&devices[i]))
            return &devices[i];
    return NULL;
}

struct device *device_get(int fd)
{
    struct device *device = NULL;
    struct stat status;
    int saved = errno;

    if (devices_exist() && syscall(SYS_fstat, fd, &status) == 0 && S_ISSOCK(status.st_mode))
        while ((device = device_next(device)))
            if (device->inode == status.st_ino && device->filesystem == status.st_dev)
                break;
    if (device)
        device->recent_fd = fd;
    errno = saved;
    return device;
}

static unsigned take_call_slot(struct file_page *page)
{
    for (;; pause_briefly()) {
        for (unsigned i = 0; i < CALL_SLOTS; i++) {
            uint32_t expected = SLOT_FREE;
            if (atomic_compare_exchange_strong(&page->slots[i].state, &expected, SLOT_CALLING))
                return i;
        }
    }
}

static bool engine_is_gone(int fd)
{
    struct pollfd hangup = { .fd = fd };

    return syscall(SYS_ppoll, &hangup, 1L, &(struct timespec){ 0 }, NULL, 0L) > 0;
}

static int64_t await_answer(struct call_slot *slot, int fd)
{
    while (slot->state == SLOT_CALLING) {
        struct timespec timeout = { .tv_sec = 1 };
        if (syscall(SYS_futex, &slot->state, FUTEX_WAIT, SLOT_CALLING, &timeout) < 0 &&
            errno != EAGAIN && engine_is_gone(fd))
            return -EIO;
    }
    return slot->result;
}

int64_t device_call(struct device *device, int fd, enum operation operation, uint64_t first,
                    uint64_t second)
{
    struct request request = { operation, take_call_slot(device->page), { first, second } };
    struct call_slot *slot = &device->page->slots[request.slot];
    int saved = errno;
    int64_t result = channel_send(fd, &request, sizeof(request), -1);

    if (result == 0)
        result = await_answer(slot, fd);
    slot->state = SLOT_FREE;
    errno = saved;
    return result;
}

int device_map_view(struct device *device)
{
    struct request request = { .operation = OP_VIEW, .arg = { device->page->id } };
    int memory;
    int result = (int)channel_ask(&request, &memory);

    if (result < 0)
        return result;
    device->view = map_shared(memory, sizeof(struct context_view));
    return device->view ? 0 : -ENOMEM;
}

static bool packet_waits(const struct context_view *view)
{
    const volatile uint32_t *start = (const volatile uint32_t *)&view->sop[view->next_packet];

    return *start != view->half_filler;
}

static void kick(struct device *device)
{
    int fd = device->recent_fd;
    struct device *still_there = device_get(fd);

    if (still_there == device && !atomic_exchange(&device->view->kicked, true))
        channel_send(fd, &(struct request){ .operation = OP_KICK }, sizeof(struct request), -1);
    if (still_there)
        device_put(still_there);
}

void devices_kick(void)
{
    for (struct device *device = NULL; (device = device_next(device));)
        if (device->view && !device->view->kicked && packet_waits(device->view))
            kick(device);
}
