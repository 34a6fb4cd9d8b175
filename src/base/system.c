#include "base/system.h"

#include "base/proof.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct {
    pthread_mutex_t mutex;
    pthread_once_t once;
    bool *is_ours; /* by descriptor */
    size_t size, count;
} adopted = { .mutex = PTHREAD_MUTEX_INITIALIZER, .once = PTHREAD_ONCE_INIT };

/* libuuid's generator is avoided, because it reseeds the program's random(). */
uint64_t system_random(void)
{
    static _Atomic uint64_t calls;
    uint64_t number;

    if (syscall(SYS_getrandom, &number, sizeof(number), GRND_NONBLOCK) == sizeof(number))
        return number;
    /* If a sandbox refuses getrandom(), the number is derived from the 16 random bytes that the
     * kernel gave the program at its start. */
    uint64_t occasion[] = { calls++, getpid(), clock_now() };

    return proof_of((const uint8_t *)getauxval(AT_RANDOM), occasion, sizeof(occasion));
}

int cancel_disable(void)
{
    int state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

void cancel_restore(int state)
{
    pthread_setcancelstate(state, NULL);
}

static void lock_adopted(void)
{
    pthread_mutex_lock(&adopted.mutex);
}

static void unlock_adopted(void)
{
    pthread_mutex_unlock(&adopted.mutex);
}

static void close_quietly(int fd)
{
    int state = cancel_disable(), saved_errno = errno;

    close(fd);
    errno = saved_errno;
    cancel_restore(state);
}

static void close_adopted_in_child(void)
{
    for (size_t fd = 0; fd < adopted.size; fd++) {
        if (adopted.is_ours[fd])
            close_quietly((int)fd);
        adopted.is_ours[fd] = false;
    }
    adopted.count = 0;
    unlock_adopted();
}

static void watch_forks(void)
{
    pthread_atfork(lock_adopted, unlock_adopted, close_adopted_in_child);
}

static bool make_room_for(size_t fd)
{
    if (fd < adopted.size)
        return true;
    size_t size = 2 * fd + 64;
    bool *grown = realloc(adopted.is_ours, size);

    if (!grown)
        return false;
    memset(grown + adopted.size, 0, size - adopted.size);
    adopted.is_ours = grown;
    adopted.size = size;
    return true;
}

unsigned stdio_plug(void)
{
    int state = cancel_disable(), saved_errno = errno, fd;
    unsigned plugs = 0;

    while ((fd = open("/", O_PATH | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        plugs |= 1U << fd;
    if (fd >= 0)
        close(fd);
    errno = saved_errno;
    cancel_restore(state);
    return plugs;
}

void stdio_unplug(unsigned plugs)
{
    int saved_errno = errno;

    for (; plugs; plugs &= plugs - 1) {
        /* The program may have put a file of its own there meanwhile. */
        if (fcntl(__builtin_ctz(plugs), F_GETFL) & O_PATH)
            close_quietly(__builtin_ctz(plugs));
    }
    errno = saved_errno;
}

int fd_adopt(int fd)
{
    if (fd >= 0 && fd <= STDERR_FILENO) {
        int low = fd;

        fd = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        close_quietly(low);
    }
    if (fd < 0)
        return -1;
    pthread_once(&adopted.once, watch_forks);
    lock_adopted();
    if (make_room_for(fd)) {
        adopted.is_ours[fd] = true;
        adopted.count++;
    } else {
        close_quietly(fd);
        fd = -1;
    }
    unlock_adopted();
    return fd;
}

void fd_close(int fd)
{
    if (fd < 0)
        return;
    lock_adopted();
    adopted.is_ours[fd] = false;
    if (!--adopted.count) {
        free(adopted.is_ours);
        adopted.is_ours = NULL;
        adopted.size = 0;
    }
    unlock_adopted();
    close_quietly(fd);
}

void fd_wait(struct pollfd *fds, unsigned count, uint64_t timeout)
{
    struct timespec limit = to_timespec(timeout);
    int state = cancel_disable();

    for (unsigned i = 0; i < count; i++)
        fds[i].revents = 0;
    ppoll(fds, count, &limit, NULL);
    cancel_restore(state);
}

void fd_signal(int eventfd)
{
    int state = cancel_disable();

    eventfd_write(eventfd, 1);
    cancel_restore(state);
}

void fd_clear(int eventfd)
{
    int state = cancel_disable();
    eventfd_t count;

    eventfd_read(eventfd, &count);
    cancel_restore(state);
}
