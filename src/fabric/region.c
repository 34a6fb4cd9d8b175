/* Registering memory.  Nothing is pinned, and local buffers need no registration. */
#include "base/random.h"
#include "base/system.h"
#include "core/progress.h"
#include "fabric/harvest.h"
#include "fabric/unsupported.h"

#include <stdlib.h>

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define LONGEST_CLOSE (10 * SECOND)

/* Only a region that peers may use must have a key of its own.  Returns 0 or a negative error. */
static int list_region(struct region *region)
{
    struct domain *domain = region->domain;
    uint64_t *key = &region->fid.key;
    int error = 0;

    pthread_mutex_lock(&domain->regions_mutex);
    if (domain->chooses_keys) {
        do
            *key = random_next(&domain->random);
        while (*key == FI_KEY_NOTAVAIL || map_find(&domain->regions, *key));
    }
    if (map_find(&domain->regions, *key))
        error = -FI_ENOKEY;
    else if (!map_add(&domain->regions, key))
        error = -FI_ENOMEM;
    region->is_listed = !error;
    pthread_mutex_unlock(&domain->regions_mutex);
    return error;
}

static void unlist_region(struct region *region)
{
    pthread_mutex_lock(&region->domain->regions_mutex);
    if (region->is_listed)
        map_remove(&region->domain->regions, &region->fid.key);
    region->is_listed = false;
    pthread_mutex_unlock(&region->domain->regions_mutex);
}

static void progress_domain(struct domain *domain)
{
    pthread_mutex_lock(&domain->lock);
    list_for_each(at, &domain->endpoints) {
        struct fabric_ep *ep = container_of(at, struct fabric_ep, in_domain);

        lock_visit(&ep->core.lock);
        ep_progress_thoroughly(&ep->core);
        harvest_all(ep);
        ep_unlock(&ep->core);
    }
    pthread_mutex_unlock(&domain->lock);
}

/* A peer may have seen its read complete before we have, so this waits for what is under way.
 * After -FI_EBUSY the region takes nothing new, and is still to be closed. */
static int region_close(struct fid *fid)
{
    struct region *region = container_of(fid, struct region, fid.fid);
    uint64_t start = clock_now();

    unlist_region(region);
    while (region->users) {
        uint64_t waited = clock_now() - start;

        if (waited > LONGEST_CLOSE)
            return -FI_EBUSY;
        if (waited > MILLISECOND)
            fd_wait(NULL, 0, 100 * MICROSECOND);
        progress_domain(region->domain);
    }
    if (region->counter)
        region->counter->regions--;
    region->domain->users--;
    free(region);
    return 0;
}

/* A region serves all endpoints of its domain, so binding one changes nothing. */
static int region_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct region *region = container_of(fid, struct region, fid.fid);

    if (other && other->fclass == FI_CLASS_EP)
        return 0;
    if (!other || other->fclass != FI_CLASS_CNTR || region->counter)
        return -FI_EINVAL;
    if (flags != FI_REMOTE_WRITE)
        return -FI_EBADFLAGS;
    struct counter *counter = container_of(other, struct counter, fid.fid);

    if (counter->domain != region->domain)
        return -FI_EDOMAIN;
    counter->regions++;
    region->counter = counter;
    return 0;
}

static int region_control(struct fid *fid, int command, void *argument)
{
    (void)fid, (void)argument;
    return command == FI_ENABLE || command == FI_REFRESH ? 0 : -FI_ENOSYS;
}

static struct fi_ops region_fid_ops = FID_OPS(region_close, region_bind, region_control);

static int check_attributes(const struct domain *domain, const struct fi_mr_attr *attr,
                            uint64_t flags)
{
    if (flags & ~(FI_RMA_EVENT | FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC))
        return -FI_EBADFLAGS;
    if (attr->iov_count != 1 || !attr->mr_iov || attr->offset ||
        attr->mr_iov->iov_len > UINTPTR_MAX - (uintptr_t)attr->mr_iov->iov_base)
        return -FI_EINVAL;
    if (!domain->chooses_keys && attr->requested_key == FI_KEY_NOTAVAIL &&
        attr->access & REMOTE_ACCESS)
        return -FI_EKEYREJECTED;
    if (domain->has_gpu && attr->iface != FI_HMEM_SYSTEM && attr->iface != FI_HMEM_CUDA)
        return -FI_ENOSYS;
    return 0;
}

static int region_open(struct fid *parent, const struct fi_mr_attr *attr, uint64_t flags,
                       struct fid_mr **out)
{
    struct domain *domain = container_of(parent, struct domain, fid.fid);
    int error = attr && out ? check_attributes(domain, attr, flags) : -FI_EINVAL;
    struct region *region = error ? NULL : malloc(sizeof(*region));

    if (!region)
        return error ? error : -FI_ENOMEM;
    *region = (struct region){
        .fid = { { FI_CLASS_MR, attr->context, &region_fid_ops }, region, attr->requested_key },
        .domain = domain,
        .start = attr->mr_iov->iov_base,
        .length = attr->mr_iov->iov_len,
        .base = domain->has_virtual_addresses ? (uintptr_t)attr->mr_iov->iov_base : 0,
        .access = attr->access,
    };
    error = attr->access & REMOTE_ACCESS || domain->chooses_keys ? list_region(region) : 0;
    if (error) {
        free(region);
        return error;
    }
    domain->users++;
    *out = &region->fid;
    return 0;
}

static int region_open_vector(struct fid *parent, const struct iovec *parts, size_t count,
                              uint64_t access, uint64_t offset, uint64_t key, uint64_t flags,
                              struct fid_mr **out, void *context)
{
    struct fi_mr_attr attr = { .mr_iov = parts,
                               .iov_count = count,
                               .access = access,
                               .offset = offset,
                               .requested_key = key,
                               .context = context };

    return region_open(parent, &attr, flags, out);
}

static int region_open_buffer(struct fid *parent, const void *start, size_t length, uint64_t access,
                              uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **out,
                              void *context)
{
    return region_open_vector(parent, &(struct iovec){ (void *)start, length }, 1, access, offset,
                              key, flags, out, context);
}

struct fi_ops_mr region_ops = { sizeof(region_ops), region_open_buffer, region_open_vector,
                                region_open };
