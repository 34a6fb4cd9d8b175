#include "kernel.h"

#include <string.h>

static bool iommu_translates(void)
{
    return options.iommu && strcmp(options.iommu, "identity") != 0;
}

bool kernel_maps_eager_buffers(void)
{
    return !(options.quirks & QUIRK_NO_EAGER_MAP) || iommu_translates();
}

/* A translating IOMMU gives the driver scattered pages at a virtual address, from which it computes
 * others.  Where a wrong one leads is chance: here a frame that does not exist, or for the second
 * page of credit words, a page of another buffer. */
struct credit_mapping kernel_map_credits(const struct file *file, uint64_t token)
{
    unsigned page = context_send_number(file->context) * BLOCK / PAGE;
    bool scattered = iommu_translates() && !(options.quirks & QUIRK_CONTIGUOUS_DMA);
    bool is_remote = options.numa_nodes[file->unit->number] > 0;

    if (!(options.quirks & QUIRK_DMA_MMAP))
        return (struct credit_mapping){ .offset = token, .is_wrong = scattered };
    if (options.quirks & QUIRK_CREDIT_FIX)
        return (struct credit_mapping){ .offset = (uint64_t)page * PAGE, .has_pages = scattered };
    return (struct credit_mapping){ .has_pages = scattered && page < 2 && !is_remote,
                                    .is_wrong = scattered && (page || is_remote) };
}
