/* Buffers in GPU memory, by way of a CUDA driver that is loaded at run time.  docs/gpu.md has the
 * design.  Callers of all but gpu_load_driver() hold the endpoint's lock. */
#pragma once

#include "mq/stage.h"

enum gpu_driver {
    GPU_USABLE,
    GPU_ABSENT, /* no driver, a stub, or no device: so the program has no GPU memory either */
    GPU_FAULTY, /* any other failure, which the program may not share */
};

/* Loads and initialises the driver, unless that has been done.  Fills in @why unless usable. */
enum gpu_driver gpu_load_driver(struct failure *why);

/* One endpoint's streams, pinned memory and IPC mappings.  Without a usable driver it succeeds, and
 * leaves @out alone. */
enum status gpu_create(const struct config *config, struct gpu **out, struct failure *why);
void gpu_destroy(struct gpu *gpu);

/* These stand for their namesakes in mq.h, and take any kind of buffer. */
struct request *gpu_isend(struct peer *peer, struct envelope envelope, const void *data,
                          bool synchronous, void *context);
enum status gpu_send(struct peer *peer, struct envelope envelope, const void *data,
                     bool synchronous, struct request **pending);
struct request *gpu_irecv(struct mq *mq, struct pattern pattern, void *buffer, uint32_t length,
                          void *context);

/* Must come before mq_receive_probed().  False if memory has run out. */
bool gpu_prepare_probed(struct request *message, void *buffer, uint32_t length);
