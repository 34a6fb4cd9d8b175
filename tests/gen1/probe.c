/* Prints the status and the contexts of each unit, as a client counts them.  Then it opens and
 * closes two endpoints, and sends nothing. */
#include <psm2.h>
#include <stdio.h>

static int ask(psm2_info_query_t query, size_t count, uint32_t unit)
{
    psm2_info_query_arg_t argument = { .unit = unit };
    uint32_t answer;

    return psm2_info_query(query, &answer, count, &argument) ? -1 : (int)answer;
}

int main(void)
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
    psm2_uuid_t job_key;
    psm2_epid_t epid;
    psm2_ep_t ep;

    for (int unit = 0; unit < ask(PSM2_INFO_QUERY_NUM_UNITS, 0, 0); unit++)
        printf("%d:%d\n", ask(PSM2_INFO_QUERY_UNIT_STATUS, 1, unit),
               ask(PSM2_INFO_QUERY_NUM_CONTEXTS, 1, unit));
    psm2_uuid_generate(job_key);
    if (psm2_init(&major, &minor))
        return 1;
    for (int i = 0; i < 2; i++) {
        if (psm2_ep_open(job_key, NULL, &ep, &epid) || psm2_ep_close(ep, PSM2_EP_CLOSE_GRACEFUL, 0))
            return 1;
    }
    return psm2_finalize() != PSM2_OK;
}
