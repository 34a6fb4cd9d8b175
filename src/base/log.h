/* Messages for people: on stderr, or carried up to an error handler. */
#pragma once

#include "base/compiler.h"
#include "base/status.h"

enum { FAILURE_TEXT_MAX = 512 };

/* Why a call failed, in words, written once where the cause is known. */
struct failure {
    char text[FAILURE_TEXT_MAX];
};

/* Fills in @why and returns @code. */
PRINTF_LIKE(3, 4)
enum status fail(struct failure *why, enum status code, const char *format, ...);

/* The same for a system call: adds errno's meaning.  If memory or descriptors ran out, it says
 * which, and returns STATUS_NO_MEMORY or STATUS_NO_RESOURCES instead of @code. */
PRINTF_LIKE(3, 4)
enum status fail_errno(struct failure *why, enum status code, const char *format, ...);

/* One line on stderr, with the library's name and the process id.  No cancellation point. */
PRINTF_LIKE(1, 2) void log_warning(const char *format, ...);
