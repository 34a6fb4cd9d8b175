/* Usage: provider-suite [--self] [--only PATTERN] GROUP...
 * A group is a file of this folder.  PSM2_DEVICES picks the transport. */
#include "rig.h"

#include <stdio.h>

/* clang-format off */
#define GROUPS(X)                                                                       \
    X(addresses) X(arguments) X(atomics) X(counters) X(deaths) X(floods) X(gpu) X(huge) \
    X(leaving) X(levels) X(messages) X(multi_receive) X(naming) X(negotiation)          \
    X(probes) X(queues) X(rma) X(threads)
/* clang-format on */

#define X(name) int run_##name(void);
GROUPS(X)
#undef X

static int run_group(const char *wanted)
{
#define X(name)                 \
    if (!strcmp(wanted, #name)) \
        return run_##name();
    GROUPS(X)
#undef X
    fprintf(stderr, "%s is no group\n", wanted);
    return 1;
}

int main(int argc, char **argv)
{
    int failures = argc < 2;

    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--self"))
            is_alone = true;
        else if (!strcmp(argv[i], "--only") && i + 1 < argc)
            cmocka_set_test_filter(argv[++i]);
        else
            failures += run_group(argv[i]);
    }
    return failures != 0;
}
