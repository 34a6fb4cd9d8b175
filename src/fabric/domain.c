/* Domains.  A domain holds the memory regions; each of its endpoints opens the devices itself. */
#include "base/system.h"
#include "fabric/info.h"
#include "fabric/objects.h"
#include "fabric/unsupported.h"

#include <stdlib.h>

static int domain_close(struct fid *fid)
{
    struct domain *domain = container_of(fid, struct domain, fid.fid);

    if (domain->users)
        return -FI_EBUSY;
    map_fini(&domain->regions);
    domain->fabric->users--;
    free(domain);
    return 0;
}

/* Registration ends within its call, so an event queue would get nothing. */
static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    (void)fid;
    if (!other || other->fclass != FI_CLASS_EQ)
        return -FI_EINVAL;
    return flags ? -FI_EBADFLAGS : 0;
}

static struct fi_ops domain_fid_ops = FID_OPS(domain_close, domain_bind, fid_no_control);

static struct fi_ops_domain domain_ops = {
    .size = offsetof(struct fi_ops_domain, query_collective) + sizeof(void *),
    .av_open = av_open,
    .cq_open = cq_open,
    .endpoint = endpoint_open,
    .scalable_ep = no_scalable_ep,
    .cntr_open = counter_open,
    .poll_open = no_poll_set,
    .stx_ctx = no_shared_transmit,
    .srx_ctx = no_shared_receive,
    .query_atomic = atomic_query,
    .query_collective = no_collective,
};

int domain_open(struct fid_fabric *parent, struct fi_info *info, struct fid_domain **out,
                void *context)
{
    if (!info || !info->domain_attr || !out || !info_suits_domain(info))
        return -FI_EINVAL;
    struct domain *domain = malloc(sizeof(*domain));
    int mode = info->domain_attr->mr_mode;

    if (!domain)
        return -FI_ENOMEM;
    *domain = (struct domain){
        .fid = { { FI_CLASS_DOMAIN, context, &domain_fid_ops }, &domain_ops, &region_ops },
        .fabric = container_of(parent, struct fabric, fid),
        .mr_mode = mode,
        .has_virtual_addresses = mode == OLD_MODE_BASIC || mode & FI_MR_VIRT_ADDR,
        .chooses_keys = mode == OLD_MODE_BASIC || mode & FI_MR_PROV_KEY,
        .has_gpu = info->caps & FI_HMEM,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .regions_mutex = PTHREAD_MUTEX_INITIALIZER,
        .random = system_random(),
    };
    list_init(&domain->endpoints);
    domain->fabric->users++;
    *out = &domain->fid;
    return 0;
}
