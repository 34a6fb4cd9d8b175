#include "first_touch.h"
#include "rules.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/userfaultfd.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

static struct lazy_mapping {
    struct watch faults;
    struct lazy_mapping *next;
    const struct file *file;
    pid_t pid;
    uint64_t start, pages;
    bool touched[]; /* the host's kernel may unmap a page again, which the driver's would not */
} * mappings;

/* Lets the faulting thread go on.  A page that another process has just made is left to fault
 * again. */
static void map_page(int faults, uint64_t address, uint64_t flags)
{
    struct uffdio_range page = { address, PAGE };

#ifdef UFFD_FEATURE_MINOR_SHMEM
    if (flags & UFFD_PAGEFAULT_FLAG_MINOR &&
        !ioctl(faults, UFFDIO_CONTINUE, &(struct uffdio_continue){ .range = page }))
        return;
#else
    (void)flags;
#endif
    if (ioctl(faults, UFFDIO_ZEROPAGE, &(struct uffdio_zeropage){ .range = page }))
        ioctl(faults, UFFDIO_WAKE, &page);
}

static void on_fault(struct watch *watch)
{
    struct lazy_mapping *mapping = (struct lazy_mapping *)watch;
    struct uffd_msg message;

    if (read(watch->fd, &message, sizeof(message)) != sizeof(message))
        return;
    uint64_t address = message.arg.pagefault.address, page = (address - mapping->start) / PAGE;

    if (page < mapping->pages && !mapping->touched[page]) {
        mapping->touched[page] = true;
        if (message.arg.pagefault.flags & UFFD_PAGEFAULT_FLAG_WRITE) {
            rule_broken(RULE_MAP_FIRST_WRITE, mapping->pid, "page %" PRIu64, page);
            kill(mapping->pid, SIGSEGV);
        }
    }
    map_page(watch->fd, address, message.arg.pagefault.flags);
}

int first_touch_watch(const struct file *file, pid_t pid, int faults, uint64_t start)
{
    size_t pages = context_mapping_length(file->context, MAPPING_SHARED_EAGER) / PAGE;
    int own = fcntl(faults, F_DUPFD_CLOEXEC, 0);

    if (own < 0)
        return -errno;
    struct lazy_mapping *mapping = allocate(sizeof(*mapping) + pages * sizeof(bool));

    *mapping = (struct lazy_mapping){
        .next = mappings, .file = file, .pid = pid, .start = start, .pages = pages
    };
    mappings = mapping;
    loop_add(&mapping->faults, own, on_fault);
    return 0;
}

void first_touch_forget(const struct file *file)
{
    for (struct lazy_mapping **link = &mappings, *mapping; (mapping = *link);) {
        if (mapping->file != file) {
            link = &mapping->next;
            continue;
        }
        *link = mapping->next;
        loop_remove(&mapping->faults);
        free(mapping);
    }
}
