#include "fabric/unsupported.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define X(type, name, parameters) \
    type name parameters          \
    {                             \
        return -FI_ENOSYS;        \
    }
UNSUPPORTED_CALLS(X) /* NOLINT(misc-unused-parameters) */
