#include "fabric/parameters.h"

#include "base/hint.h"
#include "base/settings.h"

#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#define OURS "PSM2_"
#define THEIRS "FI_ANYPSM_"

static struct fi_provider *defined_for;

/* Those that mean nothing to the provider are left out, and so is a secret, which libfabric would
 * show. */
static const char *parameter_for(const struct setting *setting)
{
    static const char *const left_out[] = { "WARN_MPI", "RCVTHREAD", "GPUDIRECT", "FAULT_" };
    const char *name = setting->name + strlen(OURS);

    if (strncmp(setting->name, OURS, strlen(OURS)) != 0 || setting->kind == SETTING_KEY)
        return NULL;
    for (size_t i = 0; i < ARRAY_SIZE(left_out); i++) {
        if (!strncmp(name, left_out[i], strlen(left_out[i])))
            return NULL;
    }
    return name;
}

void parameters_define(struct fi_provider *provider)
{
    defined_for = provider;
    for (const struct setting *setting = settings; setting->name; setting++) {
        bool has_preset = setting->preset && *setting->preset;

        if (parameter_for(setting))
            fi_param_define(provider, parameter_for(setting), FI_PARAM_STRING,
                            "%s Overrides %s. (default: %s)", setting->help, setting->name,
                            has_preset ? setting->preset : "unset");
    }
}

/* A setting that is no parameter is suggested by its own name. */
static void hint_at(const char *variable)
{
    char twin[CONFIG_TEXT_MAX], meant[CONFIG_TEXT_MAX];

    snprintf(twin, sizeof(twin), OURS "%s", variable + strlen(THEIRS));
    const char *nearest = hint_for(twin);

    if (!nearest)
        return;
    const struct setting *setting = setting_named(nearest);
    const char *parameter = setting ? parameter_for(setting) : NULL;

    snprintf(meant, sizeof(meant), "%s%s", parameter ? THEIRS : "",
             parameter ? parameter : nearest);
    if (strcmp(variable, meant) != 0)
        log_warning("%s is not a setting; did you mean %s?", variable, meant);
}

void parameters_hint(void)
{
    static atomic_flag hinted = ATOMIC_FLAG_INIT;

    if (atomic_flag_test_and_set(&hinted))
        return;
    for (char **entry = environ; entry && *entry; entry++) {
        char variable[CONFIG_TEXT_MAX];

        snprintf(variable, sizeof(variable), "%.*s", (int)strcspn(*entry, "="), *entry);
        if (!strncasecmp(variable, THEIRS, strlen(THEIRS)))
            hint_at(variable);
    }
}

enum status parameters_read(struct config *config, struct failure *why)
{
    enum status error = config_read(config, why);

    for (const struct setting *setting = settings; setting->name && !error; setting++) {
        char *value, name[CONFIG_TEXT_MAX];

        if (!parameter_for(setting) || fi_param_get(defined_for, parameter_for(setting), &value) ||
            !*value)
            continue;
        snprintf(name, sizeof(name), THEIRS "%s", parameter_for(setting));
        error = config_override(config, setting, name, value, why);
    }
    return error;
}
