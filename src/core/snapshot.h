/* An endpoint's state as a report for psm2-info --pid; base/inquiry.h has the form. */
#pragma once

#include "base/inquiry.h"

struct endpoint;

/* Without the lock.  Returns a string for the caller to free, or NULL when memory has run out. */
char *snapshot_take(struct endpoint *ep);
