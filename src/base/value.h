/* A setting's value: from its text to its member of struct config. */
#pragma once

#include "base/settings.h"

void value_preset(const struct setting *setting, struct config *config);

/* Spaces around @value do not count, and an empty one gives the preset.  A malformed one returns
 * false, and changes nothing. */
bool value_apply(const struct setting *setting, const char *value, struct config *config);

/* Completes the sentence "it must be". */
void value_describe_allowed(const struct setting *setting, char *text, size_t size);
