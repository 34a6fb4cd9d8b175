/* Messages for people: on stderr, or carried up to an error handler. */
#pragma once

#include "base/compiler.h"

#include <psm2.h>

/* Why a call failed, in words, written once where the cause is known. */
struct failure {
    char text[PSM2_ERRSTRING_MAXLEN];
};

/* Fills in @why and returns @code. */
PRINTF_LIKE(3, 4)
psm2_error_t fail(struct failure *why, psm2_error_t code, const char *format, ...);

/* The same for a system call: adds errno's meaning.  If memory or descriptors ran out, it says
 * which, and returns PSM2_NO_MEMORY or PSM2_EP_NO_RESOURCES instead of @code. */
PRINTF_LIKE(3, 4)
psm2_error_t fail_errno(struct failure *why, psm2_error_t code, const char *format, ...);

/* One line on stderr, with the library's name and the process id.  No cancellation point. */
PRINTF_LIKE(1, 2) void log_warning(const char *format, ...);
