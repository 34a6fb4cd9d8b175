/* Answers psm2-info --pid, in the background thread.  Nothing is kept for a caller and nothing
 * waits for one, so no caller can hold up the job. */
#pragma once

#include "base/compiler.h"

struct endpoint;

struct inquiries {
    int listener;       /* or -1 */
    uint64_t resume_at; /* callers wait until then, which bounds their share of the time */
};

/* An endpoint works without a listener, so a failure is not an error. */
void inquiries_open(struct inquiries *inquiries);
void inquiries_close(struct inquiries *inquiries);

/* The descriptor to watch for callers, or -1. */
static inline int inquiries_fd(const struct inquiries *inquiries, uint64_t now)
{
    return now >= inquiries->resume_at ? inquiries->listener : -1;
}

/* Gives one report to the callers that are waiting.  Without the lock. */
void inquiries_answer(struct inquiries *inquiries, struct endpoint *ep);
