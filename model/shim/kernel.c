#include "kernel.h"
#include "device.h"
#include "hook.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

HOOK(int, uname, struct utsname *names)
{
    const char *release = getenv(RELEASE_VARIABLE);
    int result = NEXT(uname)(names);

    if (!result && release)
        snprintf(names->release, sizeof(names->release), "%s", release);
    return result;
}

static bool find_credit_page(uint64_t start, uint64_t length, struct credit_mapping *mapping)
{
    bool found = false;

    for (struct device *device = NULL; (device = device_next(device));) {
        if (range_overlaps(&device->page->mapped[MAPPING_CREDITS], start, length) &&
            device->page->owner == getpid()) {
            *mapping = device->page->credits;
            found = true;
        }
    }
    return found;
}

/* When the kernel reads a frame that does not exist, it oopses and kills the caller. */
HOOK(ssize_t, write, int fd, const void *data, size_t size)
{
    struct credit_mapping mapping;

    if (devices_exist() && find_credit_page((uintptr_t)data, size, &mapping) && mapping.is_wrong)
        kill(getpid(), SIGKILL);
    return NEXT(write)(fd, data, size);
}

bool kernel_is_smaps(const char *name)
{
    return devices_exist() && name &&
           (!strcmp(name, "/proc/self/smaps") || !strcmp(name, "/proc/thread-self/smaps"));
}

static void copy_smaps(FILE *from, int to)
{
    struct credit_mapping mapping;
    bool in_credit_page = false;
    char *line = NULL, *end;

    for (size_t room = 0; getline(&line, &room, from) > 0;) {
        uint64_t start = strtoull(line, &end, 16);

        if (*end == '-')
            in_credit_page = find_credit_page(start, 1, &mapping);
        if (in_credit_page && *end == '-')
            dprintf(to, "%" PRIx64 "-%" PRIx64 " r--s %08" PRIx64 " 00:05 1 /dev/hfi1_%u\n", start,
                    start + PAGE, mapping.offset, mapping.unit);
        else if (in_credit_page && !strncmp(line, "VmFlags:", 8))
            dprintf(to, "VmFlags: rd sh mr me ms %s \n",
                    mapping.has_pages ? "dc de mm" : "pf io dc de dd");
        else
            dprintf(to, "%s", line);
    }
    free(line);
}

int kernel_open_smaps(const char *name, bool close_on_exec)
{
    int real = (int)syscall(SYS_openat, AT_FDCWD, name, O_RDONLY | O_CLOEXEC);
    FILE *from = real < 0 ? NULL : fdopen(real, "r");

    if (!from) {
        syscall(SYS_close, real);
        return -1;
    }
    int copy = memfd_create("smaps", close_on_exec ? MFD_CLOEXEC : 0);

    if (copy >= 0) {
        copy_smaps(from, copy);
        lseek(copy, 0, SEEK_SET);
    }
    fclose(from);
    return copy;
}
