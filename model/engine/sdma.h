/* Send DMA: the driver's writev (sdma_submit.c), and the engines that serve it (sdma.c). */
#ifndef MODEL_SDMA_H
#define MODEL_SDMA_H

#include "file.h"
#include "sdma_request.h"

/* Returns the number of requests, or a negative errno. */
int sdma_writev(struct file *file, pid_t pid, uint64_t address, uint64_t count);

/* 0, or the negative errno for a slot that cannot be used. */
int sdma_check_slot(struct file *file, pid_t pid, unsigned slot);
/* These two take the request over. */
void sdma_queue(struct file *file, struct sdma_request *request);
void sdma_finish(struct file *file, struct sdma_request *request, int error);

/* Sends some packets, and returns whether more are due. */
bool sdma_step(struct file *file, int64_t now);
void sdma_abort_all(struct file *file);

#endif
