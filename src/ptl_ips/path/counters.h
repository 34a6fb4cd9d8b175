/* What the engine counts.  Users see these names, in PSM2_COUNTERS and in snapshots. */
#pragma once

#include <stdint.h>

#define IPS_COUNTERS(X) \
    X(packets_sent)     \
    X(packets_received) \
    X(acks_sent)        \
    X(naks_sent)        \
    X(rnr_naks_sent)    \
    X(probes_sent)      \
    X(packets_resent)   \
    X(duplicates)       \
    X(packets_held)     \
    X(strays)           \
    X(damaged)          \
    X(congested)        \
    X(becns_sent)       \
    X(becns_received)   \
    X(windows_opened)   \
    X(windows_refused)  \
    X(windows_revoked)  \
    X(window_naks_sent) \
    X(window_resyncs)   \
    X(stale_expected)   \
    X(bad_tids)         \
    X(faults_injected)  \
    X(stalls)           \
    X(connects)         \
    X(disconnects)      \
    X(device_resets)    \
    X(keepalives_sent)  \
    X(path_probes_sent) \
    X(failovers)        \
    X(paths_narrowed)   \
    X(forgeries)        \
    X(replays)

struct ips_counters {
#define X(name) uint64_t name;
    IPS_COUNTERS(X)
#undef X
};
