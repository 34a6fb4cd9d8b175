#include "base/value.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uuid.h>

/* The position of the @length bytes at @word among @choices, ignoring case; -1 if absent. */
static int find_word(const char *choices, const char *word, size_t length)
{
    for (int position = 0; *choices; position++) {
        size_t span = strcspn(choices, "|");

        if (span == length && !strncasecmp(choices, word, length))
            return position;
        choices += span + (choices[span] == '|');
    }
    return -1;
}

/* Reads a decimal or 0x number within the setting's bounds, and returns its end; NULL if none. */
static const char *scan_number(const struct setting *setting, const char *text, uint32_t *value)
{
    char *end;

    if (!isdigit((unsigned char)*text))
        return NULL;
    unsigned long long number = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);

    *value = (uint32_t)number;
    return number >= setting->min && number <= setting->max ? end : NULL;
}

/* The bytes or milliseconds in the unit @name; 0 if it does not measure what @unit does. */
static uint64_t size_of_unit(enum setting_unit unit, const char *name)
{
    static const struct {
        bool is_time;
        const char *names;
        uint64_t size;
    } units[] = {
        { false, "b|byte|bytes", 1 },
        { false, "k|kb|ki|kib", KIB },
        { false, "m|mb|mi|mib", MIB },
        { false, "g|gb|gi|gib", UINT64_C(1024) * MIB },
        { false, "t|tb|ti|tib", (uint64_t)MIB * MIB },
        { true, "ms|msec", 1 },
        { true, "s|sec|secs|second|seconds", 1000 },
        { true, "m|min|mins|minute|minutes", 60 * 1000 },
        { true, "h|hr|hour|hours", 60 * 60 * 1000 },
        { true, "d|day|days", 24 * 60 * 60 * 1000 },
    };

    for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
        if (units[i].is_time == (unit == UNIT_SECOND) &&
            find_word(units[i].names, name, strlen(name)) >= 0)
            return units[i].size;
    }
    return 0;
}

/* A decimal number and a unit, as in 1.5G, which must come to a whole number of the setting's. */
static bool parse_quantity(const struct setting *setting, const char *text, uint32_t *value)
{
    static const uint64_t own_size[] = { [UNIT_BYTE] = 1, [UNIT_MIB] = MIB, [UNIT_SECOND] = 1000 };
    uint64_t amount = 0, divisor = own_size[setting->unit];
    bool is_fraction = false;

    if (!isdigit((unsigned char)*text))
        return false;
    for (; isdigit((unsigned char)*text) || (*text == '.' && !is_fraction); text++) {
        if (*text == '.')
            is_fraction = true;
        else if (__builtin_mul_overflow(amount, 10, &amount) ||
                 __builtin_add_overflow(amount, *text - '0', &amount) ||
                 __builtin_mul_overflow(divisor, is_fraction ? 10 : 1, &divisor))
            return false;
    }
    uint64_t size = size_of_unit(setting->unit, text + strspn(text, " \t"));

    if (!size || __builtin_mul_overflow(amount, size, &amount) || amount % divisor)
        return false;
    amount /= divisor;
    *value = (uint32_t)amount;
    return amount >= setting->min && amount <= setting->max;
}

static bool parse_number(const struct setting *setting, const char *text, uint32_t *value)
{
    if (!setting->preset && !strcmp(text, "-1")) {
        *value = CONFIG_UNSET;
        return true;
    }
    const char *end = scan_number(setting, text, value);

    return (end && !*end) || (setting->unit != UNIT_NONE && parse_quantity(setting, text, value));
}

static bool parse_range(const struct setting *setting, const char *text, struct config_range *range)
{
    text = scan_number(setting, text, &range->first);
    range->last = range->first;
    if (text && (*text == '-' || *text == ':'))
        text = scan_number(setting, text + 1, &range->last);
    return text && !*text && range->first <= range->last && (range->first || !range->last);
}

static bool parse_switch(const char *text, bool *value)
{
    int word = find_word("n|y|no|yes|off|on|false|true", text, strlen(text));

    *value = word >= 0 ? word % 2 : text[strspn(text, "0")] != '\0';
    return word >= 0 || !text[strspn(text, "0123456789")];
}

static bool parse_choice(const struct setting *setting, const char *text, uint32_t *value)
{
    int position = find_word(setting->choices, text, strlen(text));

    *value = (uint32_t)position;
    return position >= 0;
}

static bool parse_devices(const char *text, uint32_t *devices)
{
    static const char separators[] = ",:; \t\r\n\"'";
    static const uint32_t meanings[] = { DEVICE_SELF,    DEVICE_SHM,     DEVICE_SHM,    DEVICE_SHM,
                                         DEVICE_NETWORK, DEVICE_NETWORK, DEVICE_NETWORK };

    *devices = 0;
    while (*(text += strspn(text, separators))) {
        size_t length = 0;

        while (isalpha((unsigned char)text[length]))
            length++;
        int word = find_word("self|shm|shmem|amsh|hfi|ipath|ips", text, length);

        if (word < 0)
            return false;
        *devices |= meanings[word];
        text += length;
        /* A '+', '/' or '|' may separate two names.  Before a name alone it is refused, since it
         * might mean "add". */
        text += *text && strchr("+/|", *text) && isalpha((unsigned char)text[1]);
    }
    return *devices != 0;
}

/* A UUID with or without its hyphens: bare, in braces, or as a URN. */
static bool parse_key(const char *text, struct config_key *key)
{
    size_t length = strlen(text);
    char usual[CONFIG_TEXT_MAX];

    *key = (struct config_key){ .is_set = length > 0 };
    if (!strncasecmp(text, "urn:uuid:", 9)) {
        text += 9;
        length -= 9;
    } else if (*text == '{' && text[length - 1] == '}') {
        text++;
        length -= 2;
    }
    if (length == 32)
        snprintf(usual, sizeof(usual), "%.8s-%.4s-%.4s-%.4s-%.12s", text, text + 8, text + 12,
                 text + 16, text + 20);
    else
        snprintf(usual, sizeof(usual), "%.*s", (int)length, text);
    return !uuid_parse(usual, key->uuid);
}

static bool parse_value(const struct setting *setting, const char *text, struct config *config)
{
    void *value = (char *)config + setting->at;

    switch (setting->kind) {
    case SETTING_SWITCH:
        return parse_switch(text, value);
    case SETTING_NUMBER:
        return parse_number(setting, text, value);
    case SETTING_CHOICE:
        return parse_choice(setting, text, value);
    case SETTING_TEXT:
        return snprintf(value, CONFIG_TEXT_MAX, "%s", text) < CONFIG_TEXT_MAX;
    case SETTING_PATH:
        return snprintf(value, CONFIG_PATH_MAX, "%s", text) < CONFIG_PATH_MAX;
    case SETTING_RANGE:
        return parse_range(setting, text, value);
    case SETTING_DEVICES:
        return parse_devices(text, value);
    case SETTING_KEY:
        return parse_key(text, value);
    }
    return false;
}

void value_preset(const struct setting *setting, struct config *config)
{
    parse_value(setting, setting->preset ? setting->preset : "-1", config);
}

bool value_apply(const struct setting *setting, const char *value, struct config *config)
{
    struct config changed = *config;
    char trimmed[CONFIG_PATH_MAX];

    while (isspace((unsigned char)*value))
        value++;
    size_t length = strlen(value);

    while (length && isspace((unsigned char)value[length - 1]))
        length--;
    if (length >= (setting->kind == SETTING_PATH ? CONFIG_PATH_MAX : CONFIG_TEXT_MAX))
        return false;
    memcpy(trimmed, value, length);
    trimmed[length] = '\0';
    if (!length)
        value_preset(setting, &changed);
    else if (!parse_value(setting, trimmed, &changed))
        return false;
    *config = changed;
    return true;
}

void value_describe_allowed(const struct setting *setting, char *text, size_t size)
{
    static const char *const in_units[] = {
        [UNIT_NONE] = "",
        [UNIT_BYTE] = ", in bytes or with a unit (64k, 4M, 1G)",
        [UNIT_MIB] = ", in MiB or with a unit (512M, 1G), and no fraction of a MiB",
        [UNIT_SECOND] = ", in seconds or with a unit (10s, 2m, 1h), and no fraction of a second",
    };

    switch (setting->kind) {
    case SETTING_SWITCH:
        snprintf(text, size, "0, 1, yes or no");
        break;
    case SETTING_NUMBER:
        snprintf(text, size, "a number from %u to %u%s", setting->min, setting->max,
                 in_units[setting->unit]);
        break;
    case SETTING_CHOICE:
        snprintf(text, size, "one of %s", setting->choices);
        break;
    case SETTING_TEXT:
        snprintf(text, size, "at most %d characters", CONFIG_TEXT_MAX - 1);
        break;
    case SETTING_PATH:
        snprintf(text, size, "a path of at most %d characters", CONFIG_PATH_MAX - 1);
        break;
    case SETTING_RANGE:
        snprintf(text, size, "FIRST-LAST, in order, from 1 to %u", setting->max);
        break;
    case SETTING_DEVICES:
        snprintf(text, size,
                 "a list of self, shm and hfi, with commas, that names only those to use");
        break;
    case SETTING_KEY:
        snprintf(text, size, "a UUID of 32 hexadecimal digits, as uuidgen prints");
        break;
    }
}
