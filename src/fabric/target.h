/* Serving the one-sided operations of peers.  Callers hold the endpoint's lock, and have called
 * report_reserve(). */
#pragma once

#include "fabric/operation.h"

/* False if memory has run out before anything was done, so that it must be presented again. */
bool target_serve(struct fabric_ep *ep, const struct ptl_msg *request, struct rma_header header);

/* The bytes of an OPERATION_SERVED have moved, or never will. */
void target_end_bulk(struct fabric_ep *ep, struct operation *operation, const struct request *bulk);
