/* The site file: NAME=value lines that stand in for variables which the environment lacks.
 * This needs nothing but libc, so that psm2-run can compile it too. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define SITE_FILE_VARIABLE "PSM2_CONFIG"
#define SITE_FILE_DEFAULT "/etc/anypsm.conf"

/* A line that is neither blank nor a comment. */
struct site_line {
    unsigned number;   /* from 1 */
    const char *name;  /* its first word, in upper case; may be empty */
    const char *value; /* without quotes or comment; NULL if no '=' follows the name */
};

struct site_file {
    const char *path;
    bool is_absent;      /* only the default file may be */
    const char *refusal; /* what is wrong with the file, unless errno says */
    struct site_line *lines;
    size_t count;
    char *text; /* holds the names and values */
};

/* Reads the file that PSM2_CONFIG names, or else the default.  If it returns false there are no
 * lines, and the refusal or errno says why.  Either way, @file must be freed. */
bool site_file_read(struct site_file *file);
void site_file_free(struct site_file *file);

/* The last line for @name, which is the one that counts; NULL if there is none. */
const struct site_line *site_file_find(const struct site_file *file, const char *name);

/* The variable's value; NULL if it is unset or blank. */
const char *environment_value(const char *name);

/* Whether the environment or the site file gives @name a value, valid or not.  The one that counts
 * is copied to @value, unless @size is 0.  Prints nothing: a file that is refused gives none. */
bool setting_is_given(const char *name, char *value, size_t size);
