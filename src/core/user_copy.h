/* Copies between host memory and the user's, which may be on a GPU.  They wait for that, with the
 * endpoint's lock held, so they are for what cannot be left to a request. */
#pragma once

#include "core/endpoint.h"

enum status ep_copy_from_user(struct endpoint *ep, void *to, const void *from, uint64_t length);
enum status ep_copy_to_user(struct endpoint *ep, void *to, const void *from, uint64_t length);
