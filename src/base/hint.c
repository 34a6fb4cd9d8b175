#include "base/hint.h"

#include "base/settings.h"
#include "base/site_file.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { NAME_MAX_LENGTH = 48, FAR = 1000 };

/* Words that people write, each with the one that the settings use. */
static const char *const synonyms[][2] = {
    { "INTERFACE", "IFACE" },  { "INTERFACES", "IFACE" },
    { "IFNAME", "IFACE" },     { "IF", "IFACE" },
    { "NIC", "IFACE" },        { "DEV", "IFACE" },
    { "NETDEV", "IFACE" },     { "SUBNET", "IFACE" },
    { "TCP", "UDP" },          { "NET", "UDP" },
    { "SOCKET", "UDP" },       { "UUID", "KEY" },
    { "CONF", "CONFIG" },      { "BUF", "BUFFER" },
    { "THRESHOLD", "THRESH" }, { "TRANSPORTS", "DEVICES" },
};

/* A name without its prefix, in upper case. */
struct words {
    char text[NAME_MAX_LENGTH + 1];
    const char *word[NAME_MAX_LENGTH / 2 + 1];
    unsigned count;
};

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

/* What follows a prefix that can only be meant for this library; NULL if @name has none. */
static const char *after_our_prefix(const char *name)
{
    static const char *const prefixes[] = { "PSM2", "HFI_", "ANYPSM2", "ANYPSM" };

    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
        if (!strncasecmp(name, prefixes[i], strlen(prefixes[i])))
            return name + strlen(prefixes[i]);
    }
    return NULL;
}

static const char *usual_word(const char *word)
{
    for (size_t i = 0; i < ARRAY_SIZE(synonyms); i++) {
        if (!strcmp(word, synonyms[i][0]))
            return synonyms[i][1];
    }
    return word;
}

static void split_name(const char *name, struct words *words)
{
    const char *stem = after_our_prefix(name);
    char *rest = words->text;

    snprintf(words->text, sizeof(words->text), "%s", stem ? stem : name);
    for (char *at = words->text; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    words->count = 0;
    for (const char *word; (word = strsep(&rest, "_"));) {
        if (*word)
            words->word[words->count++] = usual_word(word);
    }
}

/* Words of four letters or more may differ by one, as a plural does. */
static bool has_word(const struct words *words, const char *word)
{
    for (unsigned i = 0; i < words->count; i++) {
        unsigned slack = MIN(strlen(word), strlen(words->word[i])) >= 4;

        if (edit_distance(word, strlen(word), words->word[i]) <= slack)
            return true;
    }
    return false;
}

/* The words by which @name and @known differ, in any order.  FAR unless some were dropped, or one
 * was added, or one was changed among three or more. */
static unsigned word_distance(const char *name, const char *known)
{
    struct words given, wanted;
    unsigned shared = 0;

    split_name(name, &given);
    split_name(known, &wanted);
    for (unsigned i = 0; i < wanted.count && shared < given.count; i++)
        shared += has_word(&given, wanted.word[i]);
    unsigned added = given.count - shared, dropped = wanted.count - shared;

    return shared && (!added || (added == 1 && (!dropped || shared > 1))) ? added + dropped : FAR;
}

/* Likeness in words counts before likeness in letters. */
static unsigned name_distance(const char *name, const char *known)
{
    size_t length = strlen(name);
    unsigned letters = edit_distance(name, length, known);
    unsigned words = after_our_prefix(known) ? word_distance(name, known) : FAR;

    return words < FAR ? words : letters < (length < 12 ? 2 : 3) ? NAME_MAX_LENGTH + letters : FAR;
}

const char *hint_for(const char *name)
{
    if (strlen(name) > NAME_MAX_LENGTH)
        return NULL;
    unsigned least = name_distance(name, SITE_FILE_VARIABLE);
    const char *nearest = least < FAR ? SITE_FILE_VARIABLE : NULL;

    for (const struct setting *setting = settings; setting->name; setting++) {
        unsigned apart = name_distance(name, setting->name);

        if (apart < least) {
            least = apart;
            nearest = setting->name;
        }
    }
    return nearest;
}

/* PSM_ belongs to an older library, for which a site may have set it.  So a PSM_ name draws a hint
 * only if the same name with PSM2_ is a setting, and is unset.  PSM3_ names draw none, because
 * Intel MPI sets some. */
static const char *hint_for_twin(const char *name)
{
    char twin[NAME_MAX_LENGTH + 8];

    if (strncmp(name, "PSM_", 4) != 0)
        return NULL;
    snprintf(twin, sizeof(twin), "PSM2%s", strchr(name, '_'));
    const struct setting *setting = setting_named(twin);

    return setting && !environment_value(twin) ? setting->name : NULL;
}

void hint_at_environment(void)
{
    static atomic_flag hinted = ATOMIC_FLAG_INIT;

    if (atomic_flag_test_and_set(&hinted))
        return;
    for (char **entry = environ; entry && *entry; entry++) {
        char name[NAME_MAX_LENGTH + 2];

        snprintf(name, sizeof(name), "%.*s", (int)strcspn(*entry, "="), *entry);
        if (setting_named(name) || setting_is_ignored(name) || !strcmp(name, SITE_FILE_VARIABLE))
            continue;
        const char *meant = after_our_prefix(name) ? hint_for(name) : hint_for_twin(name);

        if (meant)
            log_warning("%s is not a setting; did you mean %s?", name, meant);
    }
}
