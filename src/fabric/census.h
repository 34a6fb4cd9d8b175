/* How psm2-run's shim learns whether a job uses the provider.  This needs nothing but libc. */
#pragma once

#define PROVIDER_FILE "libanypsm-fi.so"

/* A process's attempts to open an endpoint, and its successful opens and closes. */
struct endpoint_counts {
    unsigned tried, opened, closed;
};

struct endpoint_counts anypsm_fi_count_endpoints(void);
