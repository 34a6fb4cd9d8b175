/* Naming peers, transports and tags to people. */
#pragma once

#include "core/endpoint.h"

#include <inttypes.h>

#define TAG_FORMAT "%08" PRIx32 ".%08" PRIx32 ".%08" PRIx32
#define TAG_WORDS(tag) (uint32_t)(tag).low, (uint32_t)((tag).low >> 32), (tag).high

enum { PEER_NAME_MAX = 208 };

extern const char *const ptl_names[PTL_KINDS];

/* Host names are shared by the whole process, and a @node keeps the first name that it is given.
 * False when memory has run out. */
bool names_add_host(uint64_t node, const char *name);
void names_forget_hosts(void);

/* The peer's rank if it is known, its label or host name if the user gave one, and its address:
 * "rank 3 (b7) at udp 192.0.2.2:4000".  Returns @text. */
const char *peer_name(const struct peer *peer, char text[PEER_NAME_MAX]);

/* The same for an endpoint of which only the epid is known. */
const char *epid_name(epid_t epid, char text[PEER_NAME_MAX]);

/* Describes the endpoint's first network device, or else says "shared memory". */
const char *ep_describe(const struct endpoint *ep);
