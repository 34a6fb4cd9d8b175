/* Connecting to peers, and finding those that are known.  Callers do not hold the lock. */
#pragma once

#include "core/connector.h"

/* The deadline for a @timeout in nanoseconds, where 0 or less is none.  PSM2_CONNECT_TIMEOUT
 * overrides it. */
uint64_t connect_deadline(const struct endpoint *ep, int64_t timeout);

/* Starts @connect, waits for it, and finishes it. */
enum status ep_connect(struct connect *connect);

/* Starts to connect, and returns the address at once; or NULL without memory.  What is posted for
 * the peer meanwhile waits.  If the connect fails, those requests fail too, and a line on stderr
 * says why. */
struct peer *ep_start_connect(struct endpoint *ep, epid_t epid, const struct contact *contact,
                              uint64_t deadline);

/* What a peer may pass to that along with our epid; it may pass NULL too. */
void ep_describe_contact(const struct endpoint *ep, struct contact *contact);

/* The address of a peer that needs no connect, or NULL. */
struct peer *ep_find_peer(struct endpoint *ep, epid_t epid);

/* Whether messages to @epid stay within this host. */
bool ep_is_local(struct endpoint *ep, epid_t epid);
