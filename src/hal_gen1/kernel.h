/* Kernels that map the device wrongly or not at all, and the cure for each. */
#pragma once

#include "base/log.h"
#include "hal_gen1/sysfs.h"

/* Checks the mapping that holds @word without reading it: a read of a wrong mapping is fatal, even
 * from within a system call. */
enum status gen1_check_credit_page(const struct gen1_unit *unit, const void *word,
                                   unsigned send_context, struct failure *why);

/* For a mapping of the eager buffers that gave EINVAL: whether that is the cause, and the cure. */
bool gen1_eager_mapping_needs_iommu(const struct gen1_unit *unit);
enum status gen1_explain_eager_mapping(const struct gen1_unit *unit, struct failure *why);
