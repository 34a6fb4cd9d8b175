#include "mca.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"

const struct mca_part mca_ompi = { "OMPI_MCA_", ".openmpi/mca-params.conf" };
const struct mca_part mca_prrte = { "PRTE_MCA_", ".prte/mca-params.conf" };

const char *mca_variable(const struct mca_part *part, const char *parameter)
{
    char variable[128];

    snprintf(variable, sizeof(variable), "%s%s", part->prefix, parameter);
    return getenv(variable);
}

static void take_value(struct mca_value *value, const char *text)
{
    value->is_set = true;
    snprintf(value->text, sizeof(value->text), "%s", text ? text : "");
}

/* A line is NAME = VALUE, or any number of --mca NAME VALUE. */
static void read_line(char *line, const char *parameter, struct mca_value *value)
{
    bool name_is_next = true;
    char *rest;

    line[strcspn(line, "#")] = '\0';
    for (char *word = strtok_r(line, "=" BLANKS, &rest); word;
         word = strtok_r(NULL, BLANKS, &rest)) {
        if (name_is_next && !strcmp(word, parameter))
            take_value(value, strtok_r(NULL, "=\"'" BLANKS, &rest));
        name_is_next = !strcmp(word, "--mca") || !strcmp(word, "-mca");
    }
}

static void read_file(const char *path, const char *parameter, struct mca_value *value)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t size = 0;

    if (!file)
        return;
    while (getline(&line, &size, file) > 0)
        read_line(line, parameter, value);
    free(line);
    fclose(file);
}

/* The first file that has the parameter counts. */
static void read_files(const char *paths, const char *parameter, struct mca_value *value)
{
    char *copy = paths ? strdup(paths) : NULL;

    for (char *rest = copy, *path; !value->is_set && (path = strsep(&rest, ",:"));)
        read_file(path, parameter, value);
    free(copy);
}

struct mca_value mca_user_value(const struct mca_part *part, const char *parameter)
{
    const char *variable = mca_variable(part, parameter), *home = getenv("HOME");
    const char *chosen = mca_variable(part, "mca_base_param_files");
    struct mca_value value = { 0 };
    char usual[PATH_MAX];

    if (variable)
        take_value(&value, variable);
    snprintf(usual, sizeof(usual), "%s/%s", home ? home : "", part->user_file);
    read_files(mca_variable(part, "mca_base_envar_file_prefix"), parameter, &value); /* --tune */
    read_files(mca_variable(part, "mca_base_param_file_prefix"), parameter, &value); /* --am */
    read_files(chosen ? chosen : usual, parameter, &value);
    return value;
}

bool list_names(const char *list, const char *name)
{
    for (const char *at = list; *at && *list != '^'; at += *at != '\0') {
        size_t length = strcspn(at, ",");

        if (length == strlen(name) && !strncasecmp(at, name, length))
            return true;
        at += length;
    }
    return false;
}

bool list_excludes(const char *list, const char *name)
{
    return *list == '^' ? list_names(list + 1, name) : *list && !list_names(list, name);
}
