#include "fabric/signal.h"

#include "base/system.h"

#include <sys/eventfd.h>

int signal_init(struct signal *signal, enum fi_wait_obj kind)
{
    pthread_condattr_t monotonic;

    if (kind != FI_WAIT_NONE && kind != FI_WAIT_UNSPEC && kind != FI_WAIT_FD &&
        kind != FI_WAIT_YIELD)
        return -FI_ENOSYS;
    *signal = (struct signal){ PTHREAD_MUTEX_INITIALIZER, .kind = kind, .fd = -1 };
    if (kind == FI_WAIT_FD) {
        signal->fd = fd_adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
        if (signal->fd < 0)
            return -errno;
    }
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&signal->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    return 0;
}

void signal_fini(struct signal *signal)
{
    fd_close(signal->fd);
    pthread_cond_destroy(&signal->changed);
}

void signal_raise(struct signal *signal)
{
    pthread_cond_broadcast(&signal->changed);
    if (signal->fd >= 0 && !signal->is_raised)
        fd_signal(signal->fd);
    signal->is_raised = true;
}

void signal_lower(struct signal *signal)
{
    if (signal->fd >= 0 && signal->is_raised)
        fd_clear(signal->fd);
    signal->is_raised = false;
}

bool signal_await(struct signal *signal, bool (*is_over)(void *subject), void *subject,
                  uint64_t deadline)
{
    struct timespec limit = to_timespec(deadline);
    int cancel_state = cancel_disable();
    bool over;

    pthread_mutex_lock(&signal->mutex);
    while (!(over = is_over(subject)) && clock_now() < deadline)
        pthread_cond_timedwait(&signal->changed, &signal->mutex, &limit);
    pthread_mutex_unlock(&signal->mutex);
    cancel_restore(cancel_state);
    return over;
}

uint64_t signal_deadline(int timeout)
{
    return timeout < 0 ? NEVER : clock_now() + (uint64_t)timeout * MILLISECOND;
}

int signal_control(const struct signal *signal, int command, void *argument)
{
    if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
        return -FI_ENOSYS;
    if (!argument)
        return -FI_EINVAL;
    if (command == FI_GETWAITOBJ)
        *(enum fi_wait_obj *)argument = signal->kind;
    else if (signal->fd >= 0)
        *(int *)argument = signal->fd;
    else
        return -FI_ENODATA;
    return 0;
}
