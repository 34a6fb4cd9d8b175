/* What is one for the whole process: the count of initialisations, the open endpoints, host names.
 */
#pragma once

#include "api/endpoint.h"

bool library_is_started(void);

void library_add(struct psm2_ep *ep);
void library_remove(struct psm2_ep *ep);

/* False also in a forked child, which inherits no endpoint. */
bool library_has(const struct psm2_ep *ep);

/* Calls @visit on the open endpoints, oldest first, until it returns true; returns whether it did.
 */
bool library_search(bool (*visit)(struct psm2_ep *ep, void *argument), void *argument);

enum { PEER_NAME_MAX = 208 };

/* The peer's rank if it is known, its label or host name if the user gave one, and its address:
 * "rank 3 (b7) at udp 192.0.2.2:4000".  Returns @text. */
const char *library_name_of(const struct psm2_epaddr *peer, char text[PEER_NAME_MAX]);

/* The same without a rank, for an endpoint that has not been heard. */
const char *library_name_peer(psm2_epid_t epid, const char *label, char text[PEER_NAME_MAX]);
