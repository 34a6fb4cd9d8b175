/* The progress pass.  Callers hold the endpoint's lock. */
#pragma once

#include "core/endpoint.h"

/* One pass over the transports, and then the handlers.  Returns how much was done. */
unsigned ep_progress(struct endpoint *ep);

/* The same, with the housekeeping and the polls that most passes leave out. */
unsigned ep_progress_thoroughly(struct endpoint *ep);

void ep_run_handlers(struct endpoint *ep);

/* Makes a pass, and then polls only shared memory for a few microseconds, until one message comes.
 * An answer that comes so soon is seen earlier than by full passes. */
bool ep_may_busy_poll(struct endpoint *ep);
void ep_busy_poll(struct endpoint *ep);
