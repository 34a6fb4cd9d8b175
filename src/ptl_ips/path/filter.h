/* A HAL that stands in front of another, so that what it adds costs nothing unless it is wanted. */
#pragma once

#include "base/config.h"
#include "hal/hal.h"
#include "ptl_ips/path/counters.h"

struct sealer;

struct filter {
    struct hal hal;
    struct hal_ops ops;
    struct hal *inner;
};

/* A zeroed block of @size bytes that starts with a filter that changes nothing, or NULL. */
void *filter_create(struct hal *inner, size_t size);

/* Frees @hal if it is a filter, and those behind it.  The device stays open. */
void filters_close(struct hal *hal);

static inline struct hal *filter_inner(struct hal *hal)
{
    return container_of(hal, struct filter, hal)->inner;
}

/* The default operations, which pass the call on and copy the inner HAL's state to @hal. */
bool filter_send(struct hal *hal, uint64_t route, const struct hal_header *header,
                 const void *payload, uint32_t length);
bool filter_send_bulk(struct hal *hal, uint64_t route, const struct hal_bulk *bulk);
uint32_t filter_send_expected(struct hal *hal, uint64_t route, const struct hal_bulk *bulk,
                              const struct hal_region *region, uint32_t offset);
unsigned filter_receive(struct hal *hal, struct hal_packet *packets, unsigned max);
unsigned filter_service(struct hal *hal, uint64_t now);

/* The packets of @bulk from byte @start to byte @end, with their template in @header. */
struct hal_bulk filter_cut(const struct hal_bulk *bulk, uint32_t start, uint32_t end,
                           struct hal_header *header);

/* Each returns its filter, or NULL without memory. */
struct hal *checksum_wrap(struct hal *inner);
struct hal *seal_wrap(struct hal *inner, struct sealer *sealer, struct ips_counters *counters);
struct hal *faults_wrap(struct hal *inner, const struct config *config, unsigned rail,
                        uint64_t *count);

bool faults_are_wanted(const struct config *config);
