/* Usage: engine-tests [PATTERN], where * and ? are wildcards in the names of cases.
 * Without one it runs all but those whose names start with long_. */
#include "rig.h"

enum { MAX_GROUPS = 32 };

static struct group {
    const char *name;
    const struct CMUnitTest *tests;
    size_t count;
} groups[MAX_GROUPS];

static size_t group_count;

void rig_register(const char *name, const struct CMUnitTest *tests, size_t count)
{
    assert_in_range(group_count, 0, MAX_GROUPS - 1);
    groups[group_count++] = (struct group){ name, tests, count };
}

int main(int argc, char **argv)
{
    int failures = 0;

    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    else
        cmocka_set_skip_filter("long_*");
    for (const struct group *group = groups; group < groups + group_count; group++)
        failures += _cmocka_run_group_tests(group->name, group->tests, group->count, NULL, NULL);
    return failures != 0;
}
