/* The driver's mmap. */
#ifndef MODEL_MAPPING_H
#define MODEL_MAPPING_H

#include "file.h"

struct mapping_request {
    pid_t pid;
    uint64_t offset, length;
    int protection, flags;
};

uint64_t mapping_token(const struct file *file, enum mapping_type type);
/* Returns the offset to map in *@memory, or a negative errno. */
int64_t mapping_open(struct file *file, const struct mapping_request *request, int *memory);

#endif
