/* A preload that caps socket buffers as a stock kernel's rmem_max and wmem_max do. */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): they vary by C library. */
int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
    static const int cap = 212992;

    if (level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_SNDBUF) && size == sizeof(cap) &&
        *(const int *)value > cap)
        value = &cap;
    return syscall(SYS_setsockopt, fd, level, name, value, size);
}
