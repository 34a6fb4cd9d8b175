#include "base/log.h"

#include "base/platform.h"
#include "base/system.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum status fail(struct failure *why, enum status code, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(why->text, sizeof(why->text), format, args);
    va_end(args);
    return code;
}

enum status fail_errno(struct failure *why, enum status code, const char *format, ...)
{
    int cause = errno;
    char action[sizeof(why->text) / 2], meaning[128];
    va_list args;

    va_start(args, format);
    vsnprintf(action, sizeof(action), format, args);
    va_end(args);
    if (cause == EMFILE || cause == ENFILE)
        return fail(why, STATUS_NO_RESOURCES, "%s: out of file descriptors (see ulimit -n)",
                    action);
    if (cause == EFBIG)
        return fail(why, code, "%s: the limit on the size of files is too low (see ulimit -f)",
                    action);
    if (cause == ENOMEM)
        return fail(why, STATUS_NO_MEMORY, "%s: out of memory", action);
    return fail(why, code, "%s: %s", action, errno_text(cause, meaning, sizeof(meaning)));
}

void log_warning(const char *format, ...)
{
    char text[3 * FAILURE_TEXT_MAX];
    int state = cancel_disable();
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    fprintf(stderr, "anypsm[%d]: %s\n", (int)getpid(), text);
    cancel_restore(state);
}
