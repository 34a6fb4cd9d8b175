/* What the kernel's version and its IOMMU make of the driver's mappings. */
#ifndef MODEL_KERNEL_H
#define MODEL_KERNEL_H

#include "file.h"

bool kernel_maps_eager_buffers(void);
struct credit_mapping kernel_map_credits(const struct file *file, uint64_t token);

#endif
