#include "fabric/parameters.h"

#include "base/settings.h"

#include <stdio.h>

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
