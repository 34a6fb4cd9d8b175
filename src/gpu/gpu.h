/* Buffers in GPU memory, by way of a CUDA driver that is loaded at run time.  docs/gpu.md has the
 * design.  Callers of all but gpu_load_driver() hold the endpoint's lock. */
#pragma once

#include "mq/stage.h"

struct gpu;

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

/* Gives @buffer a stage if it is on a GPU.  False if memory has run out. */
bool gpu_classify(struct gpu *gpu, struct buffer *buffer);
