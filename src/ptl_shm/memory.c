/* Shared memory that has no name, so that none is left behind however a process ends. */
#include "base/system.h"
#include "ptl_shm/link.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

size_t shm_memory_limit(void)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_FSIZE, &limit) ? SIZE_MAX : limit.rlim_cur;
}

int shm_memory_create(size_t size)
{
    if (size > shm_memory_limit()) {
        errno = EFBIG; /* the kernel would raise SIGXFSZ as well */
        return -1;
    }
    int fd = fd_adopt(memfd_create("anypsm", MFD_CLOEXEC | MFD_ALLOW_SEALING));

    if (fd < 0)
        return -1;
    if (!ftruncate(fd, (off_t)size) && !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW))
        return fd;
    fd_close(fd);
    return -1;
}

void *shm_memory_map(int fd, size_t size)
{
    struct stat status;

    if (fstat(fd, &status))
        return NULL;
    if ((size_t)status.st_size != size) {
        errno = EPROTO;
        return NULL;
    }
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_DONTFORK);
    madvise(memory, size, MADV_DONTDUMP);
    return memory;
}
