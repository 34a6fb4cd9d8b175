/* Declaring the adapter dead, which both the periodic checks and recovery may have to do. */
#include "hal_gen1/context.h"

#include <stdarg.h>
#include <stdio.h>

void gen1_give_up(struct gen1 *gen1, const char *format, ...)
{
    char reason[FAILURE_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(reason, sizeof(reason), format, args);
    va_end(args);
    log_warning("%s has failed: %s; see dmesg", gen1->hal.name, reason);
    gen1->watch.events |= HAL_EVENT_DEAD;
}
