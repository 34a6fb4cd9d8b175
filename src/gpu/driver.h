/* The part of NVIDIA's driver API that is used, declared here so that building needs no toolkit.
 * tests/cuda/declarations.c checks it against cuda.h. */
#pragma once

#include <stddef.h>

typedef unsigned cu_result;
typedef unsigned long long cu_address;
typedef struct CUctx_st *cu_context;
typedef struct CUstream_st *cu_stream;
typedef struct CUevent_st *cu_event;

struct cu_ipc_handle {
    char bytes[64];
};

/* Our name, the value, and the name in cuda.h. */
#define CU_CONSTANTS(X)                                                    \
    X(CU_OK, 0, CUDA_SUCCESS)                                              \
    X(CU_INVALID_VALUE, 1, CUDA_ERROR_INVALID_VALUE)                       \
    X(CU_OUT_OF_MEMORY, 2, CUDA_ERROR_OUT_OF_MEMORY)                       \
    X(CU_NOT_INITIALIZED, 3, CUDA_ERROR_NOT_INITIALIZED)                   \
    X(CU_DEINITIALIZED, 4, CUDA_ERROR_DEINITIALIZED)                       \
    X(CU_STUB_LIBRARY, 34, CUDA_ERROR_STUB_LIBRARY)                        \
    X(CU_NO_DEVICE, 100, CUDA_ERROR_NO_DEVICE)                             \
    X(CU_INVALID_CONTEXT, 201, CUDA_ERROR_INVALID_CONTEXT)                 \
    X(CU_ALREADY_MAPPED, 208, CUDA_ERROR_ALREADY_MAPPED)                   \
    X(CU_NOT_READY, 600, CUDA_ERROR_NOT_READY)                             \
    X(CU_ATTRIBUTE_CONTEXT, 1, CU_POINTER_ATTRIBUTE_CONTEXT)               \
    X(CU_ATTRIBUTE_MEMORY_TYPE, 2, CU_POINTER_ATTRIBUTE_MEMORY_TYPE)       \
    X(CU_ATTRIBUTE_SYNC_MEMOPS, 6, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)       \
    X(CU_ATTRIBUTE_BUFFER_ID, 7, CU_POINTER_ATTRIBUTE_BUFFER_ID)           \
    X(CU_ATTRIBUTE_IS_MANAGED, 8, CU_POINTER_ATTRIBUTE_IS_MANAGED)         \
    X(CU_ATTRIBUTE_DEVICE_ORDINAL, 9, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) \
    X(CU_MEMORY_HOST, 1, CU_MEMORYTYPE_HOST)                               \
    X(CU_NON_BLOCKING, 1, CU_STREAM_NON_BLOCKING)                          \
    X(CU_CAPTURE_RELAXED, 2, CU_STREAM_CAPTURE_MODE_RELAXED)               \
    X(CU_UNTIMED, 2, CU_EVENT_DISABLE_TIMING)                              \
    X(CU_PORTABLE, 1, CU_MEMHOSTREGISTER_PORTABLE)                         \
    X(CU_LAZY_PEER_ACCESS, 1, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)

enum {
#define X(name, value, theirs) name = (value),
    CU_CONSTANTS(X)
#undef X
};

/* Our name, the symbol, and the parameters. */
#define CU_REQUIRED_CALLS(X)                                                             \
    X(init, cuInit, unsigned)                                                            \
    X(get_attributes, cuPointerGetAttributes, unsigned, unsigned *, void **, cu_address) \
    X(push_context, cuCtxPushCurrent_v2, cu_context)                                     \
    X(pop_context, cuCtxPopCurrent_v2, cu_context *)                                     \
    X(create_stream, cuStreamCreate, cu_stream *, unsigned)                              \
    X(destroy_stream, cuStreamDestroy_v2, cu_stream)                                     \
    X(wait_for_stream, cuStreamSynchronize, cu_stream)                                   \
    X(create_event, cuEventCreate, cu_event *, unsigned)                                 \
    X(destroy_event, cuEventDestroy_v2, cu_event)                                        \
    X(record_event, cuEventRecord, cu_event, cu_stream)                                  \
    X(query_event, cuEventQuery, cu_event)                                               \
    X(copy_to_host, cuMemcpyDtoHAsync_v2, void *, cu_address, size_t, cu_stream)         \
    X(copy_to_device, cuMemcpyHtoDAsync_v2, cu_address, const void *, size_t, cu_stream)

/* @handle is the type of an IPC handle. */
#define CU_OPTIONAL_CALLS(X, handle)                                                   \
    X(get_error_name, cuGetErrorName, cu_result, const char **)                        \
    X(set_attribute, cuPointerSetAttribute, const void *, unsigned, cu_address)        \
    X(get_context_id, cuCtxGetId, cu_context, unsigned long long *)                    \
    X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, unsigned *)            \
    X(get_device, cuDeviceGet, int *, int)                                             \
    X(retain_primary, cuDevicePrimaryCtxRetain, cu_context *, int)                     \
    X(release_primary, cuDevicePrimaryCtxRelease_v2, int)                              \
    X(pin, cuMemHostRegister_v2, void *, size_t, unsigned)                             \
    X(unpin, cuMemHostUnregister, void *)                                              \
    X(copy_on_device, cuMemcpyDtoDAsync_v2, cu_address, cu_address, size_t, cu_stream) \
    X(get_range, cuMemGetAddressRange_v2, cu_address *, size_t *, cu_address)          \
    X(get_handle, cuIpcGetMemHandle, __typeof__(handle) *, cu_address)                 \
    X(open_handle, cuIpcOpenMemHandle_v2, cu_address *, handle, unsigned)              \
    X(close_handle, cuIpcCloseMemHandle, cu_address)
