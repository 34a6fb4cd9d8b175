/* The transport from an endpoint to itself. */
#pragma once

#include "ptl/transport.h"

/* It has no state, so all endpoints share it. */
extern struct transport self_transport;
