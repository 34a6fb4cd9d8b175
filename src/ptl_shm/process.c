/* Reading a peer's memory directly. */
#include "ptl_shm/link.h"

#include <sys/uio.h>

ssize_t process_read(const struct shm_process *process, void *to, uint64_t from, size_t bytes)
{
    struct iovec local = { to, bytes }, remote = { (void *)(uintptr_t)from, bytes };

    return process_vm_readv(process->pid, &local, 1, &remote, 1, 0);
}

bool process_verify(struct shm_process *process)
{
    uint64_t token;

    if (process->is_verified || !process->pid)
        return process->pid;
    process->is_verified =
        process_read(process, &token, process->token_address, sizeof(token)) == sizeof(token) &&
        ~token == process->inverted_token;
    if (!process->is_verified)
        process->pid = 0;
    return process->is_verified;
}
