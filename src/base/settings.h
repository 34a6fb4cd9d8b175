/* The table of settings, from which parsing, messages and hints are all derived. */
#pragma once

#include "base/config.h"

enum setting_kind {
    SETTING_SWITCH,  /* bool */
    SETTING_NUMBER,  /* uint32_t, from min to max */
    SETTING_CHOICE,  /* uint32_t: the position of the word in choices */
    SETTING_TEXT,    /* char[CONFIG_TEXT_MAX] */
    SETTING_PATH,    /* char[CONFIG_PATH_MAX] */
    SETTING_RANGE,   /* struct config_range, within min to max */
    SETTING_DEVICES, /* uint32_t, of DEVICE_ bits */
    SETTING_KEY,     /* struct config_key; its value is secret */
};

/* What a bare number counts.  Unless that is UNIT_NONE, a number may name a unit of its own. */
enum setting_unit { UNIT_NONE, UNIT_BYTE, UNIT_MIB, UNIT_SECOND };

struct setting {
    const char *name;
    enum setting_kind kind;
    size_t at;          /* in struct config */
    const char *preset; /* as a user would write it; NULL leaves a number at CONFIG_UNSET */
    uint32_t min, max;
    enum setting_unit unit;
    const char *choices; /* separated by '|' */
    bool strict;         /* a malformed value is an error */
    const char *help;
};

/* Ends with a row that has no name. */
extern const struct setting settings[];

/* Variables of Intel's library that mean nothing here, and are no misspellings.  Ends with NULL. */
extern const char *const settings_ignored[];

/* NULL if there is none. */
const struct setting *setting_named(const char *name);

/* @value, or what stands for it in messages if it is secret. */
const char *setting_shown(const struct setting *setting, const char *value);

/* Whether @path is rather what a key file should hold, which a user has given by mistake. */
bool setting_is_a_secret(const char *path);

/* Whether @name, in any case, is among settings_ignored. */
bool setting_is_ignored(const char *name);
