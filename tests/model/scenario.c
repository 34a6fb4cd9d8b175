#include "scenario.h"

#include <stdio.h>
#include <string.h>

static struct {
    const char *group, *name, *options, *counters;
    void (*run)(void);
} scenarios[256];
static unsigned count;

void scenario_add(const char *group, const char *name, const char *options, const char *counters,
                  void (*run)(void))
{
    REQUIRE(count < sizeof(scenarios) / sizeof(scenarios[0]));
    scenarios[count++] = (__typeof__(scenarios[0])){ group, name, options, counters, run };
}

int main(int argc, char **argv)
{
    for (unsigned i = 0; i < count; i++) {
        if (argc == 1) {
            printf("%s|%s|%s|%s\n", scenarios[i].group, scenarios[i].name, scenarios[i].options,
                   scenarios[i].counters);
        } else if (strcmp(argv[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            return 0;
        }
    }
    return argc != 1;
}
