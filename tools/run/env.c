#include "run.h"

#include <err.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

char *format(const char *pattern, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, pattern);
    if (vasprintf(&text, pattern, arguments) < 0)
        errx(EXIT_OWN_FAILURE, "out of memory");
    va_end(arguments);
    return text;
}

const char *env_get(const char *name)
{
    const char *value = getenv(name);

    return value ? value : "";
}

void env_set(const char *name, const char *value)
{
    if (value ? setenv(name, value, 1) : unsetenv(name))
        err(EXIT_OWN_FAILURE, "cannot set %s", name);
}
