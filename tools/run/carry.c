/* Open MPI's launcher passes on only its own variables, so each setting travels in a copy that
 * looks like one, and psm2-run restores it in front of each rank.
 *
 * Only OMPI_MCA_ variables also reach spawned jobs. mpirun puts those on the command line of its
 * remote daemons, where anyone could read a job key, unless they begin with mca_base_env_list. In
 * case a release does so nonetheless, the copies hold nothing that a shell would act on. */
#include "run.h"

#include <ctype.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COPY_PREFIX "OMPI_MCA_mca_base_env_list_anypsm_"
#define RESTORED "ANYPSM_SETTINGS_RESTORED"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* No setting takes a longer value, and the copy must stay under the kernel's limit of 128 KiB. */
enum { LONGEST_VALUE = 32 * 1024 };

/* Calls @act with each variable that begins with @prefix. It may change the environment. */
static void for_each_variable(const char *prefix, void (*act)(const char *name, const char *value))
{
    size_t count = 0;

    while (environ[count])
        count++;
    char **entries = calloc(count + 1, sizeof(*entries));

    if (!entries)
        errx(EXIT_OWN_FAILURE, "out of memory");
    memcpy(entries, environ, count * sizeof(*entries));
    for (size_t i = 0; i < count; i++) {
        int length = (int)strspn(entries[i], NAME_CHARACTERS);

        if (strncmp(entries[i], prefix, strlen(prefix)) != 0 || entries[i][length] != '=')
            continue;
        char *name = format("%.*s", length, entries[i]);

        act(name, entries[i] + length + 1);
        free(name);
    }
    free(entries);
}

static void for_each_setting(void (*act)(const char *name, const char *value))
{
    for_each_variable("PSM2_", act);
    for_each_variable("HFI_", act);
    for_each_variable("FI_", act);
}

static void drop_copy(const char *name, const char *value)
{
    (void)value;
    env_set(name, NULL);
}

/* A copy is an 'x' and the value's bytes in hexadecimal. */
static void make_copy(const char *name, const char *value)
{
    static char text[2 * LONGEST_VALUE + 2];
    char *copy = format(COPY_PREFIX "%s", name), *end = stpcpy(text, "x");

    for (size_t i = 0; value[i] && i < LONGEST_VALUE; i++)
        end += sprintf(end, "%02x", (unsigned char)value[i]);
    env_set(copy, text);
    free(copy);
}

static void restore_copy(const char *copy, const char *text)
{
    const char *name = copy + strlen(COPY_PREFIX);

    if (!*name || *text != 'x' || getenv(name))
        return;
    char *value = format("%s", text), *end = value;

    for (text++; isxdigit((unsigned char)text[0]) && isxdigit((unsigned char)text[1]); text += 2)
        *end++ = (char)strtoul((char[]){ text[0], text[1], '\0' }, NULL, 16);
    *end = '\0';
    env_set(name, value);
    free(value);
}

void carry_pack(void)
{
    for_each_variable(COPY_PREFIX, drop_copy);
    for_each_setting(make_copy);
}

/* Only a rank's first psm2-run does it, so that what a wrapper unsets stays unset. */
void carry_restore(void)
{
    if (!getenv(RESTORED))
        for_each_variable(COPY_PREFIX, restore_copy);
    env_set(RESTORED, "1");
}

static char *listed;

/* Open MPI would take a value with '=' in it for an assignment to some other variable. */
static void list_name(const char *name, const char *value)
{
    if (strchr(value, '='))
        return;
    char *longer = format("%s;%s", listed, name);

    free(listed);
    listed = longer;
}

const char *carry_list(const char *others)
{
    listed = format("%s", others);
    for_each_setting(list_name);
    return listed;
}
