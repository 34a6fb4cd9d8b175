/* Opening an endpoint. */
#pragma once

#include "core/endpoint.h"

/* Zeroed memory for an endpoint at the start of a front end's struct of @size bytes; or NULL. */
struct endpoint *ep_allocate(size_t size, struct failure *why);

/* Opens @ep with the settings in ep->config, and adds it to the registry; or else frees it.  @unit
 * is the caller's choice of adapter, or -1. */
enum status ep_open(struct endpoint *ep, const uuid_t job_key, int unit, struct failure *why);
