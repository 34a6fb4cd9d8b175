/* Event queues.  Every control operation here ends before its call returns, so a queue holds only
 * what the user writes to it. */
#include "fabric/objects.h"
#include "fabric/unsupported.h"

#include <stdlib.h>

struct event {
    struct list link;
    uint32_t type;
    size_t length;
    uint8_t bytes[];
};

struct eq {
    struct fid_eq fid;
    struct fabric *fabric;
    struct signal signal;
    struct list events;
};

static struct eq *eq_of(struct fid_eq *fid)
{
    return container_of(fid, struct eq, fid);
}

static bool has_event(void *eq)
{
    return !list_is_empty(&((struct eq *)eq)->events);
}

static ssize_t take_event(struct eq *eq, uint32_t *type, void *bytes, size_t room, uint64_t flags)
{
    struct event *event = container_of(eq->events.next, struct event, link);
    size_t length = event->length;

    if (room < length)
        return -FI_ETOOSMALL;
    *type = event->type;
    copy_bytes(bytes, event->bytes, length);
    if (!(flags & FI_PEEK))
        free(container_of(list_pop(&eq->events), struct event, link));
    if (!has_event(eq))
        signal_lower(&eq->signal);
    return (ssize_t)length;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *bytes, size_t room, uint64_t flags)
{
    struct eq *eq = eq_of(fid);

    if (!type || (!bytes && room))
        return -FI_EINVAL;
    pthread_mutex_lock(&eq->signal.mutex);
    ssize_t result = has_event(eq) ? take_event(eq, type, bytes, room, flags) : -FI_EAGAIN;

    pthread_mutex_unlock(&eq->signal.mutex);
    return result;
}

static ssize_t eq_read_error(struct fid_eq *fid, struct fi_eq_err_entry *error, uint64_t flags)
{
    (void)fid, (void)error, (void)flags;
    return -FI_EAGAIN;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *bytes, size_t length,
                        uint64_t flags)
{
    struct eq *eq = eq_of(fid);

    (void)flags;
    if ((!bytes && length) || length > INT32_MAX)
        return -FI_EINVAL;
    struct event *event = malloc(sizeof(*event) + length);

    if (!event)
        return -FI_ENOMEM;
    *event = (struct event){ .type = type, .length = length };
    copy_bytes(event->bytes, bytes, length);
    pthread_mutex_lock(&eq->signal.mutex);
    list_append(&eq->events, &event->link);
    signal_raise(&eq->signal);
    pthread_mutex_unlock(&eq->signal.mutex);
    return (ssize_t)length;
}

static ssize_t eq_wait(struct fid_eq *fid, uint32_t *type, void *bytes, size_t room, int timeout,
                       uint64_t flags)
{
    uint64_t deadline = signal_deadline(timeout);
    ssize_t result;

    do
        result = eq_read(fid, type, bytes, room, flags);
    while (result == -FI_EAGAIN &&
           signal_await(&eq_of(fid)->signal, has_event, eq_of(fid), deadline));
    return result;
}

int eq_try_wait(struct fid *fid)
{
    struct eq *eq = container_of(fid, struct eq, fid.fid);

    return signal_await(&eq->signal, has_event, eq, 0) ? -FI_EAGAIN : 0;
}

static const char *eq_describe_error(struct fid_eq *fid, int error, const void *data, char *text,
                                     size_t size)
{
    (void)fid, (void)data;
    return fabric_strerror(error, text, size);
}

static int eq_control(struct fid *fid, int command, void *argument)
{
    return signal_control(&container_of(fid, struct eq, fid.fid)->signal, command, argument);
}

static int eq_close(struct fid *fid)
{
    struct eq *eq = container_of(fid, struct eq, fid.fid);

    list_for_each_safe(at, &eq->events)
        free(container_of(at, struct event, link));
    signal_fini(&eq->signal);
    eq->fabric->users--;
    free(eq);
    return 0;
}

static struct fi_ops eq_fid_ops = FID_OPS(eq_close, fid_no_bind, eq_control);
static struct fi_ops_eq eq_ops = { sizeof(eq_ops), eq_read, eq_read_error,
                                   eq_write,       eq_wait, eq_describe_error };

int eq_open(struct fid_fabric *parent, struct fi_eq_attr *attr, struct fid_eq **out, void *context)
{
    if (!attr || !out)
        return -FI_EINVAL;
    if (attr->flags & ~(FI_WRITE | FI_AFFINITY))
        return -FI_EBADFLAGS;
    struct eq *eq = calloc(1, sizeof(*eq));
    int error = eq ? signal_init(&eq->signal, attr->wait_obj) : -FI_ENOMEM;

    if (error) {
        free(eq);
        return error;
    }
    eq->fid = (struct fid_eq){ { FI_CLASS_EQ, context, &eq_fid_ops }, &eq_ops };
    eq->fabric = container_of(parent, struct fabric, fid);
    list_init(&eq->events);
    eq->fabric->users++;
    *out = &eq->fid;
    return 0;
}
