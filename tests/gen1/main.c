/* Tests of the Omni-Path device through its operations.  Each needs psm2-model, many with options
 * that CMakeLists.txt gives.  The arguments are patterns for the names of those to run. */
#include "rig.h"

#include <fnmatch.h>

int main(int argc, char **argv)
{
    const struct cases *all[] = { &open_cases,     &traffic_cases, &queue_cases,  &region_cases,
                                  &recovery_cases, &sharing_cases, &freeze_cases, &store_cases };
    int failures = 0;

    for (int i = 1; i < argc; i++) {
        int matches = 0;

        for (size_t group = 0; group < ARRAY_SIZE(all); group++) {
            for (size_t at = 0; at < all[group]->count; at++) {
                const struct CMUnitTest test[] = { all[group]->tests[at] };

                if (fnmatch(argv[i], test->name, 0) == 0) {
                    matches++;
                    failures += cmocka_run_group_tests(test, NULL, NULL);
                }
            }
        }
        if (!matches) {
            print_error("no test is called %s\n", argv[i]);
            failures++;
        }
    }
    return failures || argc == 1;
}
