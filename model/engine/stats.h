#ifndef MODEL_STATS_H
#define MODEL_STATS_H

#include "fault_kinds.h"

#include <stdint.h>

#define COUNTERS(X)            \
    X(nodes)                   \
    X(contexts)                \
    X(shared_contexts)         \
    X(pio_packets)             \
    X(sdma_packets)            \
    X(tid_packets)             \
    X(eager_packets)           \
    X(suppressed_headers)      \
    X(sdma_requests)           \
    X(sdma_aborts)             \
    X(credit_returns)          \
    X(tid_updates)             \
    X(tid_invalidations)       \
    X(tid_errors)              \
    X(stale_tid_packets)       \
    X(flow_sequence_errors)    \
    X(flow_generation_errors)  \
    X(becn_packets)            \
    X(dropped_no_route)        \
    X(dropped_no_context)      \
    X(dropped_job_key)         \
    X(dropped_stopped)         \
    X(dropped_headers_full)    \
    X(dropped_eager_full)      \
    X(refused_pins)            \
    X(leaked_pages)            \
    X(resets)                  \
    X(struck_acks)             \
    X(struck_resets)           \
    X(struck_starts)           \
    X(wakeups)                 \
    X(management_packets)      \
    X(lost_management_packets) \
    X(forced_bad_tids)         \
    X(killed_sharers)          \
    X(broken_rules)            \
    X(faults)

#define AS_FIELD(name) uint64_t name;
struct stats {
    COUNTERS(AS_FIELD)
    uint64_t of_fault[FAULT_KINDS];
};

extern struct stats stats;

void stats_print(void);

#endif
