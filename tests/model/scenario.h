/* A scenario is a function that runs in a model of its own.  "model-scenarios" lists them all, and
 * "model-scenarios NAME" runs one. */
#ifndef TESTS_MODEL_SCENARIO_H
#define TESTS_MODEL_SCENARIO_H

#include "client.h"

void scenario_add(const char *group, const char *name, const char *options, const char *counters,
                  void (*run)(void));

/* @options are the model's; @counters, as "name=N ...", are what it must end with. */
#define DEFINE_SCENARIO(group, name, options, counters)       \
    static void name(void);                                   \
    __attribute__((constructor)) static void add_##name(void) \
    {                                                         \
        scenario_add(group, #name, options, counters, name);  \
    }                                                         \
    static void name(void)

/* One that breaks no rule. */
#define SCENARIO(name, options, counters) DEFINE_SCENARIO("device", name, options, counters)
/* One that breaks, once, the rule of its name; a suffix after "__" tells cases apart. */
#define BREACH(name, options) DEFINE_SCENARIO("rule", name, options, "broken_rules=1")

#endif
