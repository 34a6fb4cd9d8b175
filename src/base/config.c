#include "base/hint.h"
#include "base/site_file.h"
#include "base/system.h"
#include "base/value.h"

#include <stdio.h>
#include <string.h>

enum { SETTINGS_MAX = 128, MOST_LINE_WARNINGS = 10 };

/* One pass over the site file and the environment. */
struct reading {
    struct config *config;
    bool warns;
    enum status error; /* the first */
    struct failure why;
};

static void record_error(struct reading *reading, const struct failure *why)
{
    if (reading->error)
        return;
    reading->error = STATUS_INVALID;
    reading->why = *why;
}

static enum status read_site_file(struct site_file *file, struct failure *why)
{
    int cancel_state = cancel_disable();
    unsigned plugs = stdio_plug();
    bool is_read = site_file_read(file);
    struct failure cause;

    stdio_unplug(plugs);
    cancel_restore(cancel_state);
    if (is_read)
        return STATUS_OK;
    enum status error =
        file->refusal
            ? fail(&cause, STATUS_INVALID, "cannot use the site file %.200s: %s", file->path,
                   file->refusal)
            : fail_errno(&cause, STATUS_INVALID, "cannot read the site file %.200s", file->path);

    return fail(why, error, "%s; correct that, or name another in PSM2_CONFIG (/dev/null is none)",
                cause.text);
}

static void name_line(const struct site_file *file, const struct site_line *line,
                      struct failure *why)
{
    struct failure cause = *why;

    fail(why, STATUS_INVALID, "%.200s, line %u: %s", file->path, line->number, cause.text);
}

static bool apply_value(const struct setting *setting, const char *name, const char *value,
                        struct config *config, struct failure *why)
{
    char allowed[160];

    if (value_apply(setting, value, config))
        return true;
    value = setting_shown(setting, value);
    value_describe_allowed(setting, allowed, sizeof(allowed));
    fail(why, STATUS_INVALID, "%s=%.*s is not valid: it must be %s", name,
         (int)MIN(strcspn(value, "\r\n"), 80), value, allowed);
    return false;
}

/* A line that is not understood is never quoted whole, as it may hold a secret. */
static bool apply_line(const struct site_line *line, struct config *config, struct failure *why)
{
    const struct setting *setting = setting_named(line->name);
    const char *meant;

    if (setting && line->value)
        return apply_value(setting, line->name, line->value, config, why);
    if (setting_is_ignored(line->name))
        return true;
    if (setting)
        fail(why, STATUS_INVALID, "%s lacks its '=': a line must be NAME=value", line->name);
    else if (!line->value || !*line->name)
        fail(why, STATUS_INVALID, "a line must be NAME=value, or a comment after '#'");
    else if (!strcmp(line->name, SITE_FILE_VARIABLE))
        fail(why, STATUS_INVALID, "%s can be set only in the environment", line->name);
    else if ((meant = hint_for(line->name)))
        fail(why, STATUS_INVALID, "%s is not a setting (did you mean %s?)", line->name, meant);
    else
        fail(why, STATUS_INVALID, "%.80s is not a setting (psm2-info lists them)", line->name);
    return false;
}

/* Whether @line sets a strict setting, and no later line or variable overrides it. */
static bool decides_strict_setting(const struct site_file *file, const struct site_line *line)
{
    const struct setting *setting = setting_named(line->name);

    return setting && setting->strict && !environment_value(line->name) &&
           site_file_find(file, line->name) == line;
}

static void apply_site_file(const struct site_file *file, struct reading *reading)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    bool warns = reading->warns && file->count && !atomic_flag_test_and_set(&warned);
    unsigned ignored = 0;

    for (size_t i = 0; i < file->count; i++) {
        const struct site_line *line = &file->lines[i];
        struct failure why;

        if (apply_line(line, reading->config, &why))
            continue;
        name_line(file, line, &why);
        if (decides_strict_setting(file, line))
            record_error(reading, &why);
        else if (warns && ++ignored <= MOST_LINE_WARNINGS)
            log_warning("%s; ignoring it", why.text);
    }
    if (ignored > MOST_LINE_WARNINGS)
        log_warning("%.200s has %u bad lines in all", file->path, ignored);
}

static void apply_variable(struct reading *reading, const struct setting *setting, const char *name,
                           const char *value)
{
    static _Atomic bool warned[SETTINGS_MAX];
    struct failure why;

    if (!value || apply_value(setting, name, value, reading->config, &why))
        return;
    if (setting->strict)
        record_error(reading, &why);
    else if (reading->warns && !atomic_exchange(&warned[setting - settings], true))
        log_warning("%s; ignoring it", why.text);
}

/* Goes on after an error, since a setting decides whether errors are printed. */
static void read_all(struct reading *reading)
{
    struct site_file file;

    config_preset(reading->config);
    reading->error = read_site_file(&file, &reading->why);
    apply_site_file(&file, reading);
    site_file_free(&file);
    for (const struct setting *setting = settings; setting->name; setting++)
        apply_variable(reading, setting, setting->name, environment_value(setting->name));
}

void config_preset(struct config *config)
{
    *config = (struct config){ 0 };
    for (const struct setting *setting = settings; setting->name; setting++)
        value_preset(setting, config);
}

bool config_is_on(const char *name)
{
    struct config config;

    read_all(&(struct reading){ .config = &config });
    return *(bool *)((char *)&config + setting_named(name)->at);
}

enum status config_read(struct config *config, struct failure *why)
{
    struct reading reading = { .config = config, .warns = true };

    hint_at_environment();
    read_all(&reading);
    *why = reading.why;
    return reading.error;
}

enum status config_override(struct config *config, const struct setting *setting, const char *name,
                            const char *value, struct failure *why)
{
    struct reading reading = { .config = config, .warns = true };

    apply_variable(&reading, setting, name, value);
    *why = reading.why;
    return reading.error;
}

void config_name_origin(struct failure *why)
{
    char name[CONFIG_TEXT_MAX];
    struct site_file file;
    struct failure ignored;

    snprintf(name, sizeof(name), "%.*s", (int)strcspn(why->text, "="), why->text);
    if (!setting_named(name) || environment_value(name))
        return;
    read_site_file(&file, &ignored);
    const struct site_line *line = site_file_find(&file, name);

    if (line)
        name_line(&file, line, why);
    site_file_free(&file);
}
