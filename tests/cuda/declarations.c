/* Compiles only if our declarations of the driver API agree with the toolkit's. Running it checks
 * the one thing that a type cannot: that each symbol is the version which cuda.h would choose. */
#include <cuda.h>
#include <stdio.h>
#include <string.h>

#include "base/compiler.h"
#include "calls.h"

#define X(name, value, theirs) static_assert((int)(name) == (int)(theirs), #theirs);
CU_CONSTANTS(X)
PROGRAM_CONSTANTS(X)
#undef X

static_assert(sizeof(struct cu_ipc_handle) == sizeof(CUipcMemHandle), "CUipcMemHandle");
static_assert(alignof(struct cu_ipc_handle) == alignof(CUipcMemHandle), "CUipcMemHandle");

#define X(name, symbol, ...)                                                                \
    static_assert(__builtin_types_compatible_p(__typeof__(symbol), cu_result(__VA_ARGS__)), \
                  #symbol);
CU_REQUIRED_CALLS(X)
CU_OPTIONAL_CALLS(X, CUipcMemHandle)
PROGRAM_CALLS(X)
#undef X

#define EXPANDED(symbol) #symbol

int main(void)
{
    static const struct {
        const char *ours, *theirs;
    } symbols[] = {
#define X(name, symbol, ...) { #symbol, EXPANDED(symbol) },
        CU_REQUIRED_CALLS(X) CU_OPTIONAL_CALLS(X, CUipcMemHandle) PROGRAM_CALLS(X)
#undef X
    };
    int superseded = 0;

    for (size_t i = 0; i < ARRAY_SIZE(symbols); i++) {
        if (strcmp(symbols[i].ours, symbols[i].theirs) != 0) {
            printf("cuda.h replaces %s with %s\n", symbols[i].ours, symbols[i].theirs);
            superseded++;
        }
    }
    printf("%zu calls checked against CUDA %d\n", ARRAY_SIZE(symbols), CUDA_VERSION);
    return superseded != 0;
}
