#include "user_memory.h"
#include "base.h"
#include "channel.h"
#include "rules.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>

static bool moved_all(pid_t pid, ssize_t moved, size_t length)
{
    static bool explained;

    if (moved < 0 && (errno == EPERM || errno == ENOSYS) && !explained) {
        explained = true;
        say("cannot reach the memory of process %d; the model needs the right to trace it", pid);
    }
    if (moved >= 0 && (size_t)moved != length)
        errno = EFAULT;
    return moved >= 0 && (size_t)moved == length;
}

bool user_gather(pid_t pid, void *to, size_t length, const struct iovec *from, unsigned count)
{
    struct iovec local = { to, length };

    return !length || moved_all(pid, process_vm_readv(pid, &local, 1, from, count, 0), length);
}

static bool user_read(pid_t pid, void *to, uint64_t address, size_t length)
{
    return user_gather(pid, to, length, &(struct iovec){ (void *)address, length }, 1);
}

bool user_write(pid_t pid, uint64_t address, const void *from, size_t length)
{
    struct iovec local = { (void *)from, length }, remote = { (void *)address, length };

    return !length || moved_all(pid, process_vm_writev(pid, &local, 1, &remote, 1, 0), length);
}

bool user_pages_exist(pid_t pid, uint64_t address, unsigned pages)
{
    struct iovec probes[IOV_MAX];
    char bytes[IOV_MAX];

    for (unsigned count; pages; pages -= count) {
        count = smaller(pages, IOV_MAX);
        for (unsigned i = 0; i < count; i++, address += PAGE)
            probes[i] = (struct iovec){ (void *)address, 1 };
        if (!user_gather(pid, bytes, count, probes, count))
            return false;
    }
    return true;
}

/* @line is one of /proc/PID/maps. */
static bool is_shared_disk_file(char *line, uint64_t address, uint64_t length)
{
    char *rest;
    uint64_t start = strtoull(line, &rest, 16);
    uint64_t end = strtoull(rest + 1, &rest, 16);
    char *path = strchr(rest, '/');
    struct statfs filesystem;

    if (address >= end || start >= address + length || rest[4] != 's' || !path)
        return false;
    path[strcspn(path, "\n")] = '\0';
    return statfs(path, &filesystem) == 0 && filesystem.f_type != TMPFS_MAGIC &&
           filesystem.f_type != HUGETLBFS_MAGIC;
}

bool user_range_shares_disk_file(pid_t pid, uint64_t address, uint64_t length)
{
    char line[PATH_MAX + 128];
    bool found = false;

    snprintf(line, sizeof(line), "/proc/%d/maps", pid);
    FILE *maps = fopen(line, "re");
    if (!maps)
        return false;
    while (!found && fgets(line, sizeof(line), maps))
        found = is_shared_disk_file(line, address, length);
    fclose(maps);
    return found;
}

/* A caller that was killed during its call broke no rule. */
static int refuse(pid_t pid, uint64_t address, size_t length)
{
    if (errno == EFAULT)
        rule_broken(RULE_BAD_ADDRESS, pid, "%zu bytes at %#" PRIx64, length, address);
    return -EFAULT;
}

int copy_from_user(pid_t pid, void *to, uint64_t address, size_t length)
{
    return user_read(pid, to, address, length) ? 0 : refuse(pid, address, length);
}

int copy_to_user(pid_t pid, uint64_t address, const void *from, size_t length)
{
    return user_write(pid, address, from, length) ? 0 : refuse(pid, address, length);
}
