#include "base/hint.h"

#include "base/settings.h"
#include "base/site_file.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { NAME_MAX_LENGTH = 48 };

/* Insertions, deletions and changes of more than case that turn the start of @a into @b. */
static unsigned edit_distance(const char *a, size_t a_length, const char *b)
{
    unsigned row[NAME_MAX_LENGTH + 1];

    for (size_t i = 0; i <= a_length; i++)
        row[i] = i;
    for (; *b; b++) {
        unsigned diagonal = row[0]++;

        for (size_t i = 1; i <= a_length; i++) {
            unsigned changed = diagonal + (toupper((unsigned char)a[i - 1]) != *b);

            diagonal = row[i];
            row[i] = MIN(changed, MIN(row[i], row[i - 1]) + 1);
        }
    }
    return row[a_length];
}

const char *hint_for(const char *name)
{
    size_t length = strlen(name);
    const char *nearest = NULL;
    unsigned least = length < 12 ? 2 : 3;

    if (length > NAME_MAX_LENGTH)
        return NULL;
    for (const struct setting *setting = settings; setting->name; setting++) {
        unsigned distance = edit_distance(name, length, setting->name);

        if (distance < least) {
            least = distance;
            nearest = setting->name;
        }
    }
    return nearest;
}

void hint_at_environment(void)
{
    static atomic_flag hinted = ATOMIC_FLAG_INIT;

    if (atomic_flag_test_and_set(&hinted))
        return;
    for (char **entry = environ; entry && *entry; entry++) {
        char name[NAME_MAX_LENGTH + 2];

        if (strncasecmp(*entry, "PSM2", 4) != 0 && strncasecmp(*entry, "HFI_", 4) != 0)
            continue;
        snprintf(name, sizeof(name), "%.*s", (int)strcspn(*entry, "="), *entry);
        const char *meant = setting_is_ignored(name) ? NULL : hint_for(name);

        if (meant && strcmp(name, meant) != 0)
            log_warning("%s is not a setting; did you mean %s?", name, meant);
    }
}
