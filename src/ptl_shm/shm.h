/* The transport within a host.  Callers hold the endpoint's lock. */
#pragma once

#include "base/config.h"
#include "ptl/transport.h"

/* Listens at host->epid.  STATUS_ADDRESS_IN_USE means that another endpoint has that epid. */
enum status shm_open_transport(struct ptl_host *host, const struct config *config,
                               struct transport **out, struct failure *why);

/* A pass makes these calls directly, so that they can be inlined. */

/* One pass over the links that have work.  Returns how much was done; makes no system call unless a
 * peer is asleep or stalled. */
unsigned shm_progress(struct transport *transport);

/* Polls the hot links so many times, unless a link has other work, and reads the first slot to
 * arrive.  Returns how much was done. */
unsigned shm_busy_poll(struct transport *transport, unsigned polls);
