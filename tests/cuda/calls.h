/* The driver's calls as the stand-in defines them and the tests make them: the library's, and those
 * that only a program needs. declarations.c checks them against cuda.h. */
#pragma once

#include "gpu/driver.h"

typedef struct CUgraph_st *cu_graph;

#define PROGRAM_CALLS(X)                                   \
    X(, cuMemAlloc_v2, cu_address *, size_t)               \
    X(, cuMemAllocManaged, cu_address *, size_t, unsigned) \
    X(, cuMemAllocAsync, cu_address *, size_t, cu_stream)  \
    X(, cuMemFree_v2, cu_address)                          \
    X(, cuMemcpyHtoD_v2, cu_address, const void *, size_t) \
    X(, cuMemcpyDtoH_v2, void *, cu_address, size_t)       \
    X(, cuCtxGetCurrent, cu_context *)                     \
    X(, cuStreamBeginCapture_v2, cu_stream, unsigned)      \
    X(, cuStreamEndCapture, cu_stream, cu_graph *)         \
    X(, cuGraphDestroy, cu_graph)                          \
    X(, cuCtxSynchronize, void)                            \
    X(, cuDevicePrimaryCtxReset_v2, int)

#define PROGRAM_CONSTANTS(X)                                              \
    X(CU_INVALID_DEVICE, 101, CUDA_ERROR_INVALID_DEVICE)                  \
    X(CU_CAPTURE_UNSUPPORTED, 900, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) \
    X(CU_CAPTURE_INVALIDATED, 901, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) \
    X(CU_CAPTURE_GLOBAL, 0, CU_STREAM_CAPTURE_MODE_GLOBAL)                \
    X(CU_CAPTURE_THREAD_LOCAL, 1, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)    \
    X(CU_UNKNOWN, 999, CUDA_ERROR_UNKNOWN)                                \
    X(CU_MEMORY_DEVICE, 2, CU_MEMORYTYPE_DEVICE)                          \
    X(CU_ATTACH_GLOBAL, 1, CU_MEM_ATTACH_GLOBAL)

enum {
#define X(name, value, theirs) name = (value),
    PROGRAM_CONSTANTS(X)
#undef X
};

#ifndef CUDA_VERSION
#define X(name, symbol, ...) cu_result symbol(__VA_ARGS__);
CU_REQUIRED_CALLS(X)
CU_OPTIONAL_CALLS(X, struct cu_ipc_handle)
PROGRAM_CALLS(X)
#undef X
#endif
