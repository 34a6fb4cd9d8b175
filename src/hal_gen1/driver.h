/* A context as the driver hands it out: a descriptor, its sizes and its mappings. */
#pragma once

#include "base/log.h"
#include "hal_gen1/sysfs.h"

/* Which kind of context to ask the driver to allocate. */
struct gen1_allocation {
    const uint8_t *job_key;
    uint16_t partition_key;
    uint16_t sharers; /* 0 for a context of one's own */
    uint16_t group;   /* sharers that name the same group get the same context */
};

/* Numbered as in the driver's tokens. */
enum gen1_mapping {
    MAPPING_PIO = 1,
    MAPPING_PIO_START,
    MAPPING_CREDITS,
    MAPPING_HEADERS,
    MAPPING_EAGER,
    MAPPING_REGISTERS,
    MAPPING_EVENTS,
    MAPPING_STATUS,
    MAPPING_SHARED_PAGE = 10,
    MAPPING_SHARED_BUFFERS = 12,
    MAPPING_COMPLETIONS,
    MAPPINGS
};

struct gen1_driver {
    int fd;
    struct hfi1_ctxt_info info;
    struct hfi1_base_info base;
    struct {
        void *at; /* NULL if not mapped; may point into the first page */
        size_t length;
    } mappings[MAPPINGS];
};

/* STATUS_NO_FREE_PORT means that another unit may have room. */
enum status gen1_driver_open(struct gen1_driver *driver, const struct gen1_unit *unit,
                             const struct gen1_allocation *allocation, struct failure *why);
void gen1_driver_close(struct gen1_driver *driver);

/* Returns 0 or errno. */
int gen1_driver_call(const struct gen1_driver *driver, unsigned long request, void *argument);

static inline bool gen1_driver_has(const struct gen1_driver *driver, uint64_t capability)
{
    return driver->info.runtime_flags & capability;
}
