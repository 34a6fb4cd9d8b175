/* From Linux 5.18, a translating IOMMU gives the driver its DMA buffers as scattered pages.  The
 * offset that smaps shows for the credit page tells how the driver then maps them:
 *
 *   the token that was passed   by physical address, which is wrong for every buffer (before 6.3)
 *   0                           by the DMA layer, which is right only for the first page of credit
 *                               words, and only on the adapter's NUMA node
 *   that of the context's page  with the fixes
 *
 * Distributions move such changes between versions, so the version decides as little as it can. */
#include "hal_gen1/kernel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#define SMAPS "/proc/thread-self/smaps"
#define FIXED_KERNEL "a kernel with the fixes 975396b9e5a4 and 62f0f34fbd2b (Linux 7.3 has them)"

enum { CREDIT_WORDS_IN_A_PAGE = 64 };

struct mapping {
    uint64_t offset;
    bool is_bare; /* frames with no pages behind them, which is what a stray address gets */
};

static bool linux_is_at_least(unsigned long major, unsigned long minor)
{
    struct utsname names;
    char *end;

    if (uname(&names))
        return false;
    unsigned long own = strtoul(names.release, &end, 10);

    return own != major ? own > major : *end == '.' && strtoul(end + 1, NULL, 10) >= minor;
}

/* An entry starts with "START-END ACCESS OFFSET", and ends with its flags. */
static bool find_mapping(FILE *smaps, uintptr_t start, struct mapping *mapping)
{
    char line[256], offset[20], *end;
    bool found = false;

    while (fgets(line, sizeof(line), smaps)) {
        if (!found) {
            found = strtoul(line, &end, 16) == start && *end == '-' &&
                    sscanf(end, "%*s %*s %19s", offset) == 1;
        } else if (!strncmp(line, "VmFlags:", strlen("VmFlags:"))) {
            *mapping = (struct mapping){ strtoull(offset, NULL, 16), strstr(line, " pf ") != NULL };
            return true;
        }
    }
    return false;
}

static bool is_right(const struct mapping *mapping, unsigned send_context)
{
    uint64_t wanted = (uint64_t)(send_context / CREDIT_WORDS_IN_A_PAGE) * HAL_PAGE;
    bool is_token = mapping->offset > UINT32_MAX;

    if (is_token)
        return !linux_is_at_least(5, 18);
    return mapping->offset == wanted && (wanted || !mapping->is_bare);
}

enum status gen1_check_credit_page(const struct gen1_unit *unit, const void *word,
                                   unsigned send_context, struct failure *why)
{
    struct mapping mapping;

    if (!gen1_iommu_translates(unit))
        return STATUS_OK;
    FILE *smaps = fopen(SMAPS, "re");

    if (!smaps)
        return fail_errno(why, STATUS_DEVICE_FAILED,
                          "cannot read " SMAPS " to check how hfi1_%u is mapped", unit->number);
    bool found = find_mapping(smaps, (uintptr_t)word / HAL_PAGE * HAL_PAGE, &mapping);

    fclose(smaps);
    if (!found)
        return fail(why, STATUS_DEVICE_FAILED, SMAPS " does not show how hfi1_%u is mapped",
                    unit->number);
    if (is_right(&mapping, send_context))
        return STATUS_OK;
    return fail(
        why, STATUS_DEVICE_FAILED,
        "this kernel maps the credit page of hfi1_%u wrongly behind an IOMMU: use " FIXED_KERNEL
        "%s",
        unit->number,
        linux_is_at_least(6, 16) ? ", and keep the IOMMU on, since Linux 6.16 and later need it"
                                 : ", or boot with iommu=pt");
}

bool gen1_eager_mapping_needs_iommu(const struct gen1_unit *unit)
{
    return linux_is_at_least(6, 16) && !gen1_iommu_translates(unit);
}

enum status gen1_explain_eager_mapping(const struct gen1_unit *unit, struct failure *why)
{
    return fail(why, STATUS_DEVICE_FAILED,
                "Linux 6.16 and later can map the eager buffers of hfi1_%u (mapping type 5) only "
                "behind a translating IOMMU: use an earlier kernel, or remove iommu=pt and boot "
                "with intel_iommu=on iommu.passthrough=0 on " FIXED_KERNEL,
                unit->number);
}
