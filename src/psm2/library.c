/* The calls that concern the whole process. */
#include "base/system.h"
#include "core/names.h"
#include "core/runtime.h"
#include "psm2/error.h"

psm2_error_t psm2_init(int *api_verno_major, int *api_verno_minor)
{
    if (!api_verno_major || !api_verno_minor)
        return BAD_ARGUMENT(NULL, "a version is NULL");
    int asked = *api_verno_major;

    *api_verno_major = PSM2_VERNO_MAJOR;
    *api_verno_minor = PSM2_VERNO_MINOR;
    if (asked != PSM2_VERNO_MAJOR && asked != PSM2_VERNO_COMPAT_MAJOR)
        return error_raise(NULL, PSM2_INIT_BAD_API_VERSION,
                           "API version %d was asked for, and this is %d.%d", asked,
                           PSM2_VERNO_MAJOR, PSM2_VERNO_MINOR);
    runtime_start();
    return PSM2_OK;
}

psm2_error_t psm2_finalize(void)
{
    enum status result;

    return runtime_stop(&result) ? to_error(result) : NOT_STARTED();
}

uint64_t psm2_get_capability_mask(uint64_t req_cap_mask)
{
    return req_cap_mask & (PSM2_MULTI_EP_CAP | PSM2_LIB_REFCOUNT_CAP);
}

void psm2_uuid_generate(psm2_uuid_t uuid_out)
{
    uint64_t halves[] = { system_random(), system_random() };

    if (uuid_out)
        memcpy(uuid_out, halves, sizeof(halves));
    else
        BAD_ARGUMENT(NULL, "the result is NULL");
}

psm2_error_t psm2_map_nid_hostname(int num, const uint64_t *nids, const char **hostnames)
{
    bool stored = true;

    if (!registry_has_users())
        return NOT_STARTED();
    if (num < 0 || !nids || !hostnames)
        return BAD_ARGUMENT(NULL, "the count is negative, or an array is NULL");
    for (int i = 0; i < num; i++) {
        if (!hostnames[i])
            return BAD_ARGUMENT(NULL, "a host name is NULL");
    }
    for (int i = 0; i < num && stored; i++)
        stored = names_add_host(nids[i], hostnames[i]);
    return stored ? PSM2_OK : error_raise(NULL, PSM2_NO_MEMORY, "out of memory for host names");
}
