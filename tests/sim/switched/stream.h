/* An endless stream of 256 KiB messages, with 16 in flight. */
#pragma once

#include "switched/bed.h"

struct stream;

/* Starts at once. */
struct stream *stream_open(struct node *from, struct node *to);

/* Only after its bed has closed. */
void stream_free(struct stream *stream);

/* The bytes in the receiver's buffers so far, to the KiB, whether or not their message is whole. */
uint64_t stream_delivered(const struct stream *stream);
