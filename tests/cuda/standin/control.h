/* What the stand-in offers beyond the driver API. With a real driver these are NULL. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Lets @skip more calls of @symbol succeed, and fails the @count after them. A count of 0 ends it.
 * A failed cuStreamSynchronize or cuEventQuery also loses the copies that were waiting. */
__attribute__((weak)) void standin_fail(const char *symbol, unsigned skip, unsigned count);

/* While held, no asynchronous copy of this process ends, and cuStreamSynchronize blocks. */
__attribute__((weak)) void standin_hold(bool hold);

struct standin_counts {
    uint64_t to_host, to_device, on_device; /* bytes of asynchronous copies, once started */
    uint64_t unpinned;                      /* those of them whose host memory was not pinned */
    uint64_t waiting;                       /* copies that have started and not finished */
    uint64_t pipelined;                /* copies to the device, or begun on seeing another end */
    uint64_t pinned, most_pinned;      /* bytes */
    uint64_t opens, mappings;          /* of IPC handles: ever, and now */
    uint64_t streams, events, retains; /* now */
    void *last_pinned;
};

__attribute__((weak)) struct standin_counts standin_counts(void);
