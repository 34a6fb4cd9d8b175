/* Counters. */
#include "fabric/unsupported.h"
#include "fabric/waitable.h"

#include <stdlib.h>

static struct counter *counter_of(struct fid_cntr *fid)
{
    return container_of(fid, struct counter, fid);
}

static uint64_t counter_read(struct fid_cntr *fid)
{
    waitable_progress(&counter_of(fid)->waitable);
    return atomic_load(&counter_of(fid)->value);
}

static uint64_t counter_read_errors(struct fid_cntr *fid)
{
    struct counter *counter = counter_of(fid);

    waitable_progress(&counter->waitable);
    uint64_t errors = atomic_load(&counter->errors);

    atomic_store(&counter->errors_seen, errors);
    return errors;
}

static int counter_add_value(struct fid_cntr *fid, uint64_t amount)
{
    counter_add(counter_of(fid), false, amount);
    return 0;
}

static int counter_add_errors(struct fid_cntr *fid, uint64_t amount)
{
    atomic_fetch_add(&counter_of(fid)->errors_seen, amount);
    counter_add(counter_of(fid), true, amount);
    return 0;
}

static int counter_set_value(struct fid_cntr *fid, uint64_t value)
{
    atomic_store(&counter_of(fid)->value, value);
    return counter_add_value(fid, 0);
}

static int counter_set_errors(struct fid_cntr *fid, uint64_t value)
{
    atomic_store(&counter_of(fid)->errors, value);
    atomic_store(&counter_of(fid)->errors_seen, value);
    return counter_add_errors(fid, 0);
}

struct counter_wait {
    struct counter *counter;
    uint64_t threshold, errors;
};

static bool has_reached(const struct counter_wait *wait)
{
    return atomic_load(&wait->counter->value) >= wait->threshold;
}

static bool has_reached_or_failed(void *subject)
{
    const struct counter_wait *wait = subject;

    return has_reached(wait) || atomic_load(&wait->counter->errors) != wait->errors;
}

/* An error that came just before the call ends the wait too, or the wait would be for ever. */
static int counter_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
    struct counter *counter = counter_of(fid);
    struct counter_wait wait = { counter, threshold, atomic_load(&counter->errors_seen) };

    if (!waitable_await(&counter->waitable, has_reached_or_failed, &wait, signal_deadline(timeout)))
        return -FI_ETIMEDOUT;
    if (has_reached(&wait))
        return 0;
    atomic_store(&counter->errors_seen, atomic_load(&counter->errors));
    return -FI_EAVAIL;
}

int counter_try_wait(struct fid *fid)
{
    struct waitable *waitable = &container_of(fid, struct counter, fid.fid)->waitable;

    waitable_progress(waitable);
    pthread_mutex_lock(&waitable->signal.mutex);
    bool has_changed = waitable->signal.is_raised;

    signal_lower(&waitable->signal);
    pthread_mutex_unlock(&waitable->signal.mutex);
    if (has_changed)
        return -FI_EAGAIN;
    waitable_hand_over(waitable);
    return 0;
}

static int counter_control(struct fid *fid, int command, void *argument)
{
    return signal_control(&container_of(fid, struct counter, fid.fid)->waitable.signal, command,
                          argument);
}

static int counter_close(struct fid *fid)
{
    struct counter *counter = container_of(fid, struct counter, fid.fid);

    if (counter->regions || waitable_has_sources(&counter->waitable))
        return -FI_EBUSY;
    waitable_fini(&counter->waitable);
    counter->domain->users--;
    free(counter);
    return 0;
}

static struct fi_ops counter_fid_ops = FID_OPS(counter_close, fid_no_bind, counter_control);

static struct fi_ops_cntr counter_ops = {
    .size = sizeof(counter_ops),
    .read = counter_read,
    .readerr = counter_read_errors,
    .add = counter_add_value,
    .set = counter_set_value,
    .wait = counter_wait,
    .adderr = counter_add_errors,
    .seterr = counter_set_errors,
};

int counter_open(struct fid_domain *parent, struct fi_cntr_attr *attr, struct fid_cntr **out,
                 void *context)
{
    if (!attr || !out)
        return -FI_EINVAL;
    if (attr->flags)
        return -FI_EBADFLAGS;
    if (attr->events != FI_CNTR_EVENTS_COMP)
        return -FI_ENOSYS;
    struct counter *counter = calloc(1, sizeof(*counter));
    int error = counter ? waitable_init(&counter->waitable, attr->wait_obj) : -FI_ENOMEM;

    if (error) {
        free(counter);
        return error;
    }
    counter->fid = (struct fid_cntr){ { FI_CLASS_CNTR, context, &counter_fid_ops }, &counter_ops };
    counter->domain = domain_of(parent);
    counter->domain->users++;
    *out = &counter->fid;
    return 0;
}
