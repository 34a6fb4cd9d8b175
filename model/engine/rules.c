#include "rules.h"
#include "base.h"
#include "stats.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

enum { REPORTS_PER_RULE = 10 };

#define AS_ROW(id, name, error, text) { name, text, error, 0 },
static struct {
    const char *name, *text;
    int error;
    unsigned reports;
} rules[] = { RULES(AS_ROW) };

int rule_broken(enum rule rule, pid_t pid, const char *format, ...)
{
    char details[256];
    va_list arguments;

    stats.broken_rules++;
    if (rules[rule].reports < REPORTS_PER_RULE) {
        va_start(arguments, format);
        vsnprintf(details, sizeof(details), format, arguments);
        va_end(arguments);
        say("broken rule %s (%s): process %d: %s%s", rules[rule].name, rules[rule].text, pid,
            details, ++rules[rule].reports == REPORTS_PER_RULE ? "; more are only counted" : "");
    }
    return -rules[rule].error;
}

void rules_print(void)
{
    for (enum rule rule = 0; rule < RULE_COUNT; rule++)
        printf("%-20s %s\n", rules[rule].name, rules[rule].text);
}
