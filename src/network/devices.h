/* The one place that knows which kinds of device there are, and chooses among them. */
#pragma once

#include "base/config.h"
#include "hal/hal.h"
#include "ptl/epid.h"

struct devices {
    struct hal *rails[HAL_MAX_RAILS];
    unsigned count;
    enum epid_kind epid_kind; /* of the epids that name them */
};

enum status devices_open(struct devices *devices, const struct config *config, const uuid_t job_key,
                         int unit, struct failure *why);
void devices_close(struct devices *devices);

void devices_describe_contact(const struct devices *devices, struct contact *contact);

/* Where to call the endpoint with @epid.  @contact may be NULL.  Returns how many addresses. */
unsigned devices_find_addresses(const struct devices *devices, epid_t epid,
                                const struct contact *contact,
                                struct hal_address addresses[HAL_MAX_ADDRESSES]);

/* For people: the network that epids of this kind are on. */
const char *devices_network_name(enum epid_kind kind);
