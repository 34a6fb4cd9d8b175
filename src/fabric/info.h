/* What the provider offers, and whether a program's hints fit that. */
#pragma once

#include "fabric/fabric.h"

/* FI_MR_BASIC and FI_MR_SCALABLE, at whose mere mention libfabric 2's headers warn. */
enum { OLD_MODE_BASIC = 1, OLD_MODE_SCALABLE = 2 };

/* The provider's part of fi_getinfo(). */
int info_get(uint32_t version, const char *node, const char *service, uint64_t flags,
             const struct fi_info *hints, struct fi_info **out);

/* Whether such an object can be opened from @info, which the user may have changed. */
bool info_suits_domain(const struct fi_info *info);
bool info_suits_endpoint(const struct fi_info *info);

/* @caps, with all that libfabric says they imply. */
uint64_t info_complete_caps(uint64_t caps);
