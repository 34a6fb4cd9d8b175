/* Finding adapters, and saying why none can be opened. */
#include "rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct hal *rails[HAL_MAX_RAILS];
static unsigned rail_count;
static struct failure why;

static enum status open_rails(void)
{
    static const uint8_t job_key[16] = "a job of tests";
    struct config config;

    assert_int_equal(config_read(&config, &why), STATUS_OK);
    return gen1_open(&config, job_key, rails, &rail_count, &why);
}

static const char *expectation(void)
{
    const char *text = getenv("EXPECT");

    assert_non_null(text);
    return text ? text : "";
}

/* EXPECT is part of the message, and NEVER, if set, is not. */
static void open__is_refused(void **state)
{
    (void)state;
    assert_int_not_equal(open_rails(), STATUS_OK);
    print_message("%s\n", why.text);
    assert_int_equal(rail_count, 0);
    assert_non_null(strstr(why.text, expectation()));
    const char *never = getenv("NEVER");

    if (never)
        assert_null(strstr(why.text, never));
}

/* EXPECT has the names of the rails. */
static void open__picks(void **state)
{
    char names[128] = "";

    (void)state;
    assert_int_equal(open_rails(), STATUS_OK);
    for (unsigned i = 0; i < rail_count; i++) {
        struct end end = { .hal = rails[i] };
        size_t length = strlen(names);

        snprintf(names + length, sizeof(names) - length, "%s%s", i ? "," : "", rails[i]->name);
        end_aim(&end, rails[i]->locator);
        pair_check(&end, &end, 3);
        end_close(&end);
    }
    assert_string_equal(names, expectation());
}

static void open__takes_and_frees_a_context(void **state)
{
    struct gen1_unit_info before, during, after;
    struct end end;

    (void)state;
    assert_int_equal(gen1_count_units(), 1);
    assert_false(gen1_query_unit(1, &before));
    assert_true(gen1_query_unit(0, &before));
    end_open(&end);
    assert_true(gen1_query_unit(0, &during));
    end_close(&end);
    assert_true(gen1_query_unit(0, &after));
    assert_true(before.active);
    assert_int_equal(before.free_contexts, before.contexts);
    assert_int_equal(during.free_contexts, before.contexts - 1);
    assert_int_equal(after.free_contexts, before.contexts);
}

/* On two adapters with two contexts each. */
static void open__shares_when_ranks_outnumber_contexts(void **state)
{
    enum { RANKS = 10 };
    struct end ends[RANKS];
    char text[16];

    (void)state;
    setenv("MPI_LOCALNRANKS", "10", 1);
    for (int rank = RANKS - 1; rank >= 0; rank--) {
        snprintf(text, sizeof(text), "%d", rank);
        setenv("MPI_LOCALRANKID", text, 1);
        end_open(&ends[rank]);
        assert_non_null(strstr(ends[rank].hal->description, "shared by 3"));
    }
    for (int rank = 1; rank < RANKS; rank++) {
        end_aim(&ends[0], ends[rank].hal->locator);
        end_aim(&ends[rank], ends[0].hal->locator);
        pair_check(&ends[0], &ends[rank], 3);
    }
    for (int rank = 0; rank < RANKS; rank++)
        end_close(&ends[rank]);
}

static const struct CMUnitTest tests[] = {
    cmocka_unit_test(open__is_refused),
    cmocka_unit_test(open__picks),
    cmocka_unit_test(open__takes_and_frees_a_context),
    cmocka_unit_test(open__shares_when_ranks_outnumber_contexts),
};

const struct cases open_cases = { tests, ARRAY_SIZE(tests) };
