/* What is asked of the site file before any endpoint opens.  tools/test_settings.py has the rest.
 */
#include "support/unit.h"

#include "base/config.h"
#include "base/site_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void use_file(const char *text)
{
    static int fd = -1;
    char path[32];

    if (fd >= 0)
        close(fd);
    fd = memfd_create("site file", 0);
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    assert_int_equal(clearenv(), 0);
    assert_int_equal(setenv("PSM2_CONFIG", path, true), 0);
}

static const char *given(const char *name)
{
    static char value[16];
    bool is_given = setting_is_given(name, value, sizeof(value));

    assert_int_equal(setting_is_given(name, NULL, 0), is_given);
    return is_given ? value : "none";
}

static void setting_is_given__by_the_environment_or_else_the_file(void **state)
{
    (void)state;
    use_file("psm2_hal = 'udp'\nPSM2_MTU=300\nPSM2_MTU=\nPSM2_TID 1\n#PSM2_SDMA=1");
    assert_string_equal(given("PSM2_HAL"), "udp");
    assert_string_equal(given("PSM2_MTU"), "none");
    assert_string_equal(given("PSM2_TID"), "none");
    assert_string_equal(given("PSM2_SDMA"), "none");
    setenv("PSM2_HAL", " ", true);
    assert_string_equal(given("PSM2_HAL"), "udp");
    setenv("PSM2_HAL", "gen1", true);
    assert_string_equal(given("PSM2_HAL"), "gen1");
    setenv("PSM2_CONFIG", "/", true);
    assert_string_equal(given("PSM2_HAL"), "gen1");
    assert_string_equal(given("PSM2_MTU"), "none");
}

static void config_is_on__sees_the_file(void **state)
{
    (void)state;
    use_file("PSM2_CUDA=yes\n");
    assert_true(config_is_on("PSM2_CUDA"));
    assert_false(config_is_on("PSM2_IDENTIFY"));
    setenv("PSM2_CUDA", "maybe", true);
    assert_true(config_is_on("PSM2_CUDA"));
    setenv("PSM2_CUDA", "0", true);
    assert_false(config_is_on("PSM2_CUDA"));
}

static void site_file__holds_the_shortest_lines(void **state)
{
    struct site_file file;

    (void)state;
    use_file("a\nb\r=");
    assert_true(site_file_read(&file));
    assert_int_equal(file.count, 3);
    site_file_free(&file);
}

static void config_read__fails_without_memory_for_the_file(void **state)
{
    struct config config;
    struct failure why;

    (void)state;
    use_file("PSM2_HAL=udp");
    for (unsigned allowed = 0; allowed < 2; allowed++) {
        memory_refuse(allowed, 1);
        assert_int_equal(config_read(&config, &why), STATUS_NO_MEMORY);
        assert_int_equal(memory_restore(), 1);
    }
    assert_int_equal(config_read(&config, &why), STATUS_OK);
    assert_int_equal(config.hal, CONFIG_HAL_UDP);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(setting_is_given__by_the_environment_or_else_the_file),
        cmocka_unit_test(config_is_on__sees_the_file),
        cmocka_unit_test(site_file__holds_the_shortest_lines),
        cmocka_unit_test(config_read__fails_without_memory_for_the_file),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
