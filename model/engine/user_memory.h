/* The memory of client processes. */
#ifndef MODEL_USER_MEMORY_H
#define MODEL_USER_MEMORY_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

bool user_gather(pid_t pid, void *to, size_t length, const struct iovec *from, unsigned count);
bool user_write(pid_t pid, uint64_t address, const void *from, size_t length);
bool user_pages_exist(pid_t pid, uint64_t address, unsigned pages);
bool user_range_shares_disk_file(pid_t pid, uint64_t address, uint64_t length);

/* For arguments: these return 0, or break a rule and return -EFAULT. */
int copy_from_user(pid_t pid, void *to, uint64_t address, size_t length);
int copy_to_user(pid_t pid, uint64_t address, const void *from, size_t length);

#endif
