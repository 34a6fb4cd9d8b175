/* The transport from an endpoint to itself. */
#pragma once

#include "ptl/ptl.h"

void self_connect(struct psm2_epaddr *peer);
