/* A stand-in for libcuda.so.1 with one device. It is as awkward as NVIDIA's documentation allows:
 * the CPU faults on device memory, an asynchronous copy happens only once it is waited or polled
 * for, and a freed address is the next to be reused. What would be undefined behaviour aborts. */
#pragma once

#include "base/compiler.h"
#include "calls.h"
#include "control.h"

struct allocation {
    cu_address base;
    size_t size;
    uint8_t *bytes;        /* where the contents really are */
    unsigned long long id; /* 0 while the slot is free */
    enum { PLAIN, MANAGED, POOLED, IMPORTED } kind;
    bool has_sync_memops;
    int exporter;
    cu_address exported_base;
    struct allocation *next_free;
};

extern struct standin_counts counts;

/* Whether a query has found an event ready since this thread last popped a context. */
extern _Thread_local bool has_seen_an_end;

/* Takes the driver's lock, and says whether the call may go on. */
cu_result begin_call(const char *symbol, bool needs_context);
void end_call(const cu_result *unused);

#define CALL(needs_context)                                        \
    const cu_result admission __attribute__((cleanup(end_call))) = \
        begin_call(__func__, needs_context);                       \
    if (admission)                                                 \
    return admission

_Noreturn void undefined(const char *what);
cu_context primary_context(void);

/* The allocation that holds all of these bytes, or NULL. */
struct allocation *allocation_at(cu_address address, size_t size);
bool is_pinned(const void *host, size_t size);

/* Whether this thread may make the call now. If not, the capture under way is invalidated. */
bool capture_admits(const char *symbol);

/* Finishes the last cuMemcpyHtoD, if it is still under way. */
void finish_straggler(void);

void reset_memory(void);
void reset_streams(void);
