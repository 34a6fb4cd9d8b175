/* Where the expected packets of a TID region begin and end.  Each has @fragment bytes, or ends with
 * its TID.  They are numbered from the region's start. */
#pragma once

#include "hal/hal.h"

/* How many packets come before byte @offset of @pages, at which one begins or ends. */
static inline uint32_t packets_before(const struct hal_region *pages, uint32_t fragment,
                                      uint32_t offset)
{
    uint32_t packets = 0;

    for (uint32_t i = 0; offset && i < pages->count; i++) {
        uint32_t bytes = MIN(offset, hal_tid_bytes(pages->tids[i]));

        packets += (bytes + fragment - 1) / fragment;
        offset -= bytes;
    }
    return packets;
}

/* The reverse: at which byte packet @number begins. */
static inline uint32_t packet_offset(const struct hal_region *pages, uint32_t fragment,
                                     uint32_t number)
{
    uint32_t offset = 0;

    for (uint32_t i = 0; number && i < pages->count; i++) {
        uint32_t bytes = hal_tid_bytes(pages->tids[i]);
        uint32_t packets = MIN(number, (bytes + fragment - 1) / fragment);

        offset += MIN(bytes, packets * fragment);
        number -= packets;
    }
    return offset;
}
