/* psm2-info's report is sections of items, each with a few named texts. */
#pragma once

#include "base/config.h"

#include <psm2.h>

/* writer.c: prints them as they come, as aligned lines or as one JSON object. */

void write_begin(bool json);
void write_section(const char *name);

/* @keys names the item's fields, separated by spaces, and a text for each follows. */
void write_item(const char *keys, ...);
void write_end(void);

/* Bytes beyond ASCII are taken as Latin-1, so that any text gives valid JSON. */
void write_json_string(const char *text, size_t length);

/* A formatted text that lasts until eight more have been made. */
PRINTF_LIKE(1, 2) const char *text_of(const char *format, ...);

/* trial.c */

struct trial {
    bool opened;
    unsigned count;
    char complaints[16][PSM2_ERRSTRING_MAXLEN]; /* if the open failed, the last says why */
};

void trial_run(struct trial *trial);

/* survey.c */

/* A NULL @config stands for settings that were refused. */
void survey_transports(const struct config *config);
void survey_adapters(void);
void survey_interfaces(const struct config *config);
void survey_settings(void);
void survey_provider(void);

/* warnings.c */

void warn_of_trouble(const struct config *config, const struct trial *trial);
