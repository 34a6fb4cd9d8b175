/* Reading the settings.  Warnings come once in a process, so each reading has its own. */
#include "support/unit.h"

#include "base/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct reading {
    struct config config;
    enum status error;
    struct failure why;
    char printed[2048];
};

static struct reading *reading; /* shared with the child that fills it in */

static int map_reading(void **state)
{
    (void)state;
    reading =
        mmap(NULL, sizeof(*reading), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return reading == MAP_FAILED ? -1 : 0;
}

/* Reads the settings twice, with one variable and no site file. */
static const struct config *read_with(const char *name, const char *value)
{
    int printed = memfd_create("stderr", 0), status;

    memset(reading, 0, sizeof(*reading));
    pid_t child = fork();

    if (!child) {
        if (dup2(printed, STDERR_FILENO) < 0 || clearenv() ||
            setenv("PSM2_CONFIG", "/dev/null", true) || setenv(name, value, true))
            _exit(EXIT_FAILURE);
        config_read(&reading->config, &reading->why);
        reading->error = config_read(&reading->config, &reading->why);
        _exit(EXIT_SUCCESS);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(pread(printed, reading->printed, sizeof(reading->printed) - 1, 0) >= 0);
    close(printed);
    assert_int_equal(status, 0);
    return &reading->config;
}

static const struct config *accepted(const char *name, const char *value)
{
    read_with(name, value);
    assert_string_equal(reading->printed, "");
    assert_int_equal(reading->error, STATUS_OK);
    return &reading->config;
}

static void assert_all_preset(const struct config *config)
{
    static struct config preset;

    config_preset(&preset);
    for (const struct setting *setting = settings; setting->name; setting++) {
        size_t size = setting->kind == SETTING_SWITCH || setting->kind == SETTING_TEXT ||
                              setting->kind == SETTING_PATH
                          ? 1
                      : setting->kind == SETTING_KEY   ? sizeof(struct config_key)
                      : setting->kind == SETTING_RANGE ? sizeof(struct config_range)
                                                       : sizeof(uint32_t);

        assert_memory_equal((const char *)config + setting->at, (char *)&preset + setting->at,
                            size);
    }
}

static void assert_contains(const char *text, const char *part)
{
    if (!strstr(text, part))
        assert_string_equal(text, part);
}

static void assert_one_line_with(const char *part)
{
    assert_contains(reading->printed, part);
    assert_string_equal(reading->printed + strcspn(reading->printed, "\n"), "\n");
}

static void assert_warned(const char *name, const char *value, const char *allowed)
{
    assert_all_preset(read_with(name, value));
    assert_int_equal(reading->error, STATUS_OK);
    assert_one_line_with(name);
    assert_one_line_with(allowed);
}

static void assert_refused(const char *name, const char *value, const char *allowed)
{
    assert_all_preset(read_with(name, value));
    assert_int_equal(reading->error, STATUS_INVALID);
    assert_contains(reading->why.text, name);
    assert_contains(reading->why.text, allowed);
    assert_string_equal(reading->printed, "");
}

static void settings__presets_are_valid_and_blank_means_preset(void **state)
{
    (void)state;
    for (const struct setting *setting = settings; setting->name; setting++) {
        assert_all_preset(accepted(setting->name, setting->preset ? setting->preset : "-1"));
        assert_all_preset(accepted(setting->name, " \t"));
        assert_non_null(setting->help);
    }
}

static void settings__each_refuses_an_overlong_value(void **state)
{
    char value[CONFIG_PATH_MAX + 1] = "";

    (void)state;
    memset(value, '1', sizeof(value) - 1);
    for (const struct setting *setting = settings; setting->name; setting++)
        (setting->strict ? assert_refused : assert_warned)(setting->name, value, "it must be");
}

static void config__numbers(void **state)
{
    static const char *const bad[] = { "255",  "65537", "-2",         "+300",
                                       "300x", "3 00",  "0x",         "1e3",
                                       "1.5",  "many",  "4294967596", "18446744073709551916" };

    (void)state;
    assert_int_equal(accepted("PSM2_MTU", "256")->mtu, 256);
    assert_int_equal(accepted("PSM2_MTU", " 65536\n")->mtu, 65536);
    assert_int_equal(accepted("PSM2_MTU", "0X1aB")->mtu, 0x1ab);
    assert_int_equal(accepted("PSM2_MTU", "0300")->mtu, 300);
    assert_int_equal(accepted("PSM2_MTU", "-1")->mtu, CONFIG_UNSET);
    assert_int_equal(accepted("PSM2_MQ_RNDV_SHM_THRESH", "4294967295")->shm_eager_limit,
                     UINT32_MAX);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_warned("PSM2_MTU", bad[i], "a number from 256 to 65536");
    assert_warned("PSM2_UNEXPECTED_MB", "-1", "a number from 0");
}

static void config__sizes_and_times_take_units(void **state)
{
    static const struct {
        const char *name, *text;
        uint32_t value;
    } good[] = {
        { "PSM2_MQ_RNDV_SHM_THRESH", "64k", 65536 },
        { "PSM2_MQ_RNDV_HFI_THRESH", "64 KiB", 65536 },
        { "PSM2_MQ_RNDV_HFI_WINDOW", "4M", 4 * MIB },
        { "PSM2_MQ_EAGER_SDMA_SZ", "0x1B", 27 },
        { "PSM2_MQ_EAGER_SDMA_SZ", "3g", 3u << 30 },
        { "PSM2_UDP_BUFFER", "1.5MB", 1536 * KIB },
        { "PSM2_MTU", "300B", 300 },
        { "PSM2_MTU", "1k", 1024 },
        { "PSM2_UNEXPECTED_MB", "1G", 1024 },
        { "PSM2_UNEXPECTED_MB", "7", 7 },
        { "PSM2_CUDA_PINNED_MB", "2048k", 2 },
        { "PSM2_STUCK_SECONDS", "10s", 10 },
        { "PSM2_CONNECT_TIMEOUT", "2m", 120 },
        { "PSM2_CLOSE_TIMEOUT", "2000ms", 2 },
        { "PSM2_PEER_TIMEOUT", "1H", 3600 },
        { "PSM2_PEER_TIMEOUT", "0.5 days", 43200 },
    };
    static const char *const bad_sizes[] = {
        "4G",
        "10s",
        "k",
        "1kk",
        "0.1k",
        "1.2.5k",
        "1,5k",
        "-1k",
        "0x10k",
        "17179869184G",
        "18446744073709551617k",
        "0.0000000000000000000000000000000000000000000000000000000000k",
    };
    static const char *const bad_times[] = {
        "500ms", "1500ms", "0.5s", "0.5", "1k", "25h", "1m30s"
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
        const char *config = (const char *)accepted(good[i].name, good[i].text);

        assert_memory_equal(config + setting_named(good[i].name)->at, &good[i].value, 4);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad_sizes); i++)
        assert_warned("PSM2_MQ_RNDV_SHM_THRESH", bad_sizes[i], "with a unit (64k");
    for (size_t i = 0; i < ARRAY_SIZE(bad_times); i++)
        assert_warned("PSM2_CONNECT_TIMEOUT", bad_times[i], "no fraction of a second");
    assert_warned("PSM2_UNEXPECTED_MB", "64k", "no fraction of a MiB");
    assert_warned("PSM2_MTU", "255b", "from 256");
    assert_warned("PSM2_FLOW_CREDITS", "1k", "from 1 to 2048;");
}

static void config__switches(void **state)
{
    static const char *const on[] = { "1", "y", "YES", "On", " true ", "2", "010" };
    static const char *const off[] = { "0", "N", "no", "OFF", "False", "000" };
    static const char *const bad[] = { "maybe", "-1", "1.0", "y|n", "ye" };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(on); i++)
        assert_true(accepted("PSM2_IDENTIFY", on[i])->identify);
    for (size_t i = 0; i < ARRAY_SIZE(off); i++)
        assert_false(accepted("PSM2_UDP_OFFLOAD", off[i])->udp_offload);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_warned("PSM2_IDENTIFY", bad[i], "yes or no");
}

static void config__choices(void **state)
{
    static const char *const bad[] = { "ud", "udpx", "gen1|udp", "2", "|" };

    (void)state;
    assert_int_equal(accepted("PSM2_HAL", " UDP")->hal, CONFIG_HAL_UDP);
    assert_int_equal(accepted("PSM2_HAL", "gen1")->hal, CONFIG_HAL_GEN1);
    assert_int_equal(accepted("PSM2_KASSIST_MODE", "None")->kassist, KASSIST_NONE);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_refused("PSM2_HAL", bad[i], "auto|gen1|udp");
    assert_warned("PSM2_KASSIST_MODE", "cma", "cma-get");
}

static void config__devices(void **state)
{
    static const char *const bad[] = {
        "self,tcp",      ",",    "selfshm", "sh",   "7",     "^shm",  "!shm",   "self,-shm",
        "self,shm,^hfi", "~hfi", "+hfi",    "hfi1", "shm=0", "hfi:0", "no shm", "shm*"
    };

    (void)state;
    assert_int_equal(accepted("PSM2_DEVICES", "self")->devices, DEVICE_SELF);
    assert_int_equal(accepted("PSM2_DEVICES", "SHMEM; amsh")->devices, DEVICE_SHM);
    assert_int_equal(accepted("PSM2_DEVICES", "\"self \tshm\"")->devices, DEVICE_SELF | DEVICE_SHM);
    assert_int_equal(accepted("PSM2_DEVICES", "self+shm")->devices, DEVICE_SELF | DEVICE_SHM);
    assert_int_equal(accepted("PSM2_DEVICES", ",ipath:ips,")->devices, DEVICE_NETWORK);
    assert_int_equal(accepted("PSM2_DEVICES", "hfi,self")->devices, DEVICE_SELF | DEVICE_NETWORK);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_refused("PSM2_DEVICES", bad[i], "self, shm and hfi");
}

static void assert_ports(const char *value, uint32_t first, uint32_t last)
{
    struct config_range ports = accepted("PSM2_UDP_PORT_RANGE", value)->udp_ports;

    assert_int_equal(ports.first, first);
    assert_int_equal(ports.last, last);
}

static void config__ranges(void **state)
{
    static const char *const bad[] = { "9-8", "0-5", "5-", "-5", "1-65536", "1-2-3", "a-b", "1,2" };

    (void)state;
    assert_ports("5000", 5000, 5000);
    assert_ports("1-65535", 1, 65535);
    assert_ports(" 7:0x10 ", 7, 16);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_refused("PSM2_UDP_PORT_RANGE", bad[i], "FIRST-LAST");
}

static void config__text_up_to_its_limit(void **state)
{
    char value[CONFIG_TEXT_MAX + 1] = "";

    (void)state;
    assert_string_equal(accepted("PSM2_UDP_IFACE", "  Eth%s ")->udp_interface, "Eth%s");
    memset(value, 'x', CONFIG_TEXT_MAX);
    assert_string_equal(accepted("PSM2_UDP_IFACE", value + 1)->udp_interface, value + 1);
    assert_refused("PSM2_UDP_IFACE", value, "at most 255 characters");
}

static void config__a_job_key_is_a_uuid_and_is_never_quoted(void **state)
{
    static const char *const good[] = {
        "c0ffee11-2233-4455-6677-8899aabbccdd",
        " C0FFEE112233445566778899AABBCCDD\n",
        "{c0ffee11-2233-4455-6677-8899AABBCCDD}",
        "URN:uuid:c0ffee11-2233-4455-6677-8899aabbccdd",
    };
    static const char *const bad[] = {
        "c0ffee11-2233-4455-6677-8899aabbccd",
        "c0ffee11-2233-4455-6677-8899aabbccdd0",
        "c0ffee11-2233-4455-6677-8899aabbccdg",
        "c0ffee112-233-4455-6677-8899aabbccdd",
        "{c0ffee11-2233-4455-6677-8899aabbccdd",
        "c0ffee112233445566778899aabbccd",
        "{}",
        "{",
        "urn:uuid:",
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
        assert_true(accepted("PSM2_JOB_KEY", good[i])->job_key.is_set);
        assert_memory_equal(reading->config.job_key.uuid,
                            "\xc0\xff\xee\x11\x22\x33\x44\x55\x66\x77\x88\x99\xaa\xbb\xcc\xdd", 16);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        assert_refused("PSM2_JOB_KEY", bad[i], "a UUID");
        assert_null(strstr(reading->why.text, "c0ffee"));
    }
    assert_false(accepted("PSM2_JOB_KEY", "")->job_key.is_set);
}

static void config__a_misspelt_name_draws_one_hint(void **state)
{
    static const char *const cases[][2] = {
        { "PSM2_DEVICE", "mean PSM2_DEVICES?" },
        { "psm2_hal", "mean PSM2_HAL?" },
        { "PSM2_IDENTFIY", "mean PSM2_IDENTIFY?" },
        { "HFI_UNITS", "mean HFI_UNIT?" },
        { "PSM2_UDPIFACE", "mean PSM2_UDP_IFACE?" },
        { "PSM2_IFACE", "mean PSM2_UDP_IFACE?" },
        { "PSM2_UDP_PORTS", "mean PSM2_UDP_PORT_RANGE?" },
        { "PSM2_PORT_RANGE", "mean PSM2_UDP_PORT_RANGE?" },
        { "PSM2_UDP_PORT_MIN", "mean PSM2_UDP_PORT_RANGE?" },
        { "PSM2_UDP_INTERFACE", "mean PSM2_UDP_IFACE?" },
        { "psm2_socket_ifname", "mean PSM2_UDP_IFACE?" },
        { "PSM2_UDP_BUFFER_SIZE", "mean PSM2_UDP_BUFFER?" },
        { "PSM2_TIMEOUT_PEER", "mean PSM2_PEER_TIMEOUT?" },
        { "PSM2_SHM_THRESHOLD", "mean PSM2_MQ_RNDV_SHM_THRESH?" },
        { "PSM2_KEY", "mean PSM2_JOB_KEY?" },
        { "PSM2_UUID", "mean PSM2_JOB_KEY?" },
        { "PSM2_CONFIG_FILE", "mean PSM2_CONFIG?" },
        { "ANYPSM_CONF", "mean PSM2_CONFIG?" },
        { "ANYPSM_IFACE", "mean PSM2_UDP_IFACE?" },
        { "PSM_UDP_IFACE", "mean PSM2_UDP_IFACE?" },
        { "PSM2_TID_CACHES", "mean PSM2_TID_CACHE?" },
        { "PSM2_UNIT", "mean HFI_UNIT?" },
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_all_preset(read_with(cases[i][0], "1"));
        assert_one_line_with(cases[i][0]);
        assert_one_line_with(cases[i][1]);
    }
}

static void config__other_names_draw_no_hint(void **state)
{
    static const char *const names[] = {
        "HFI_NO_BACKTRACE",
        "PSM2_SHAREDCONTEXTS",
        "PSM2_GDRCOPY",
        "PSM2",
        "PSM2_HOME",
        "PSM2_ROOT",
        "PSM2_VERSION",
        "PSM2_LOG_FILENAME",
        "PSM2_",
        "ANYPSM_BUILD_DIR",
        "PSM3_HAL",
        "PSM3_MULTI_EP",
        "FI_PSM2_UUID",
        "XPSM2_HAL",
        "PSM2_A_NAME_THAT_IS_FAR_LONGER_THAN_THAT_OF_ANY_SETTING_THERE_IS",
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        assert_all_preset(accepted(names[i], "1"));
    for (const char *const *name = settings_ignored; *name; name++)
        assert_all_preset(accepted(*name, "1"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(settings__presets_are_valid_and_blank_means_preset),
        cmocka_unit_test(settings__each_refuses_an_overlong_value),
        cmocka_unit_test(config__numbers),
        cmocka_unit_test(config__sizes_and_times_take_units),
        cmocka_unit_test(config__switches),
        cmocka_unit_test(config__choices),
        cmocka_unit_test(config__devices),
        cmocka_unit_test(config__ranges),
        cmocka_unit_test(config__text_up_to_its_limit),
        cmocka_unit_test(config__a_job_key_is_a_uuid_and_is_never_quoted),
        cmocka_unit_test(config__a_misspelt_name_draws_one_hint),
        cmocka_unit_test(config__other_names_draw_no_hint),
    };

    return cmocka_run_group_tests(tests, map_reading, NULL);
}
