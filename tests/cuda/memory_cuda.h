/* The API suite's buffers, in CUDA's kinds of memory. TEST_MEMORY=mixed takes each kind in turn;
 * otherwise they are DEVICE. No thread keeps a current context between these calls. */
#pragma once

#include "calls.h"
#include "check.h"
#include "memory.h"

#define CU(call) EQUAL(call, CU_OK)

enum memory_kind { DEVICE, MANAGED, POOLED, PINNED, ORDINARY, MEMORY_KINDS };

/* For this thread's buffers from now on. */
void memory_choose(enum memory_kind kind);
