/* What libfabric loads, and the fabric, which stands for the library's use in this process. */
#include "core/runtime.h"
#include "fabric/info.h"
#include "fabric/objects.h"
#include "fabric/parameters.h"
#include "fabric/unsupported.h"

#include <stdlib.h>
#include <strings.h>

static int try_wait_one(struct fid *fid)
{
    switch (fid ? fid->fclass : FI_CLASS_UNSPEC) {
    case FI_CLASS_CQ:
        return cq_try_wait(fid);
    case FI_CLASS_CNTR:
        return counter_try_wait(fid);
    case FI_CLASS_EQ:
        return eq_try_wait(fid);
    default:
        return -FI_EINVAL;
    }
}

static int fabric_try_wait(struct fid_fabric *fid, struct fid **objects, int count)
{
    int error = count < 0 || (count && !objects) ? -FI_EINVAL : 0;

    (void)fid;
    for (int i = 0; i < count && !error; i++)
        error = try_wait_one(objects[i]);
    return error;
}

static int fabric_close(struct fid *fid)
{
    struct fabric *fabric = container_of(fid, struct fabric, fid.fid);
    enum status none_left_open;

    if (fabric->users)
        return -FI_EBUSY;
    runtime_stop(&none_left_open);
    free(fabric);
    return 0;
}

static struct fi_ops fabric_fid_ops = FID_OPS(fabric_close, fid_no_bind, fid_no_control);

static struct fi_ops_fabric fabric_ops = {
    .size = offsetof(struct fi_ops_fabric, trywait) + sizeof(void *),
    .domain = domain_open,
    .passive_ep = no_passive_ep,
    .eq_open = eq_open,
    .wait_open = no_wait_set,
    .trywait = fabric_try_wait,
};

static int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **out, void *context)
{
    if (attr->name && strcasecmp(attr->name, PROVIDER_NAME) != 0)
        return -FI_ENODATA;
    struct fabric *fabric = calloc(1, sizeof(*fabric));

    if (!fabric)
        return -FI_ENOMEM;
    fabric->fid = (struct fid_fabric){ { FI_CLASS_FABRIC, context, &fabric_fid_ops },
                                       &fabric_ops,
                                       attr->api_version };
    runtime_start();
    *out = &fabric->fid;
    return 0;
}

/* The hints may name a domain that is open, and some other provider's. */
static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **out)
{
    const struct fid_domain *open = hints && hints->domain_attr ? hints->domain_attr->domain : NULL;

    if (open && open->mr != &region_ops)
        return -FI_ENODATA;
    return info_get(version, node, service, flags, hints, out);
}

static struct fi_provider provider = {
    .version = FI_VERSION(VERSION_MAJOR, VERSION_MINOR),
    .name = PROVIDER_NAME,
    .getinfo = get_info,
    .fabric = fabric_open,
};

struct fi_provider *fi_prov_ini(void);

/* Later versions of libfabric only add to its structs, which it allocates and we leave zero.  So
 * this claims the version that has loaded it; with less it would be passed over. */
struct fi_provider *fi_prov_ini(void)
{
    provider.fi_version = fi_version();
    parameters_define(&provider);
    return &provider;
}
