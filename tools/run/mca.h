/* What the user has told Open MPI. It takes a parameter from the command line, else from a
 * variable, else from the user's files, else from the system's. mpirun turns its command line into
 * variables, and passes those to every host. */
#pragma once

#include <stdbool.h>

#pragma GCC visibility push(hidden)

/* A part of Open MPI that has parameters of its own. */
struct mca_part {
    const char *prefix;    /* of its variables */
    const char *user_file; /* within the home directory */
};

extern const struct mca_part mca_ompi, mca_prrte; /* the second is version 5's mpirun */

/* The start of a parameter's value. */
struct mca_value {
    bool is_set;
    char text[256];
};

/* NULL if the parameter's variable is unset. */
const char *mca_variable(const struct mca_part *part, const char *parameter);

/* From its variable or the user's files. The system's file is not read. */
struct mca_value mca_user_value(const struct mca_part *part, const char *parameter);

/* Whether a list with commas has @name in it. One that starts with '^' names nothing. */
bool list_names(const char *list, const char *name);

/* Whether a list of components, or after a '^' of those to omit, leaves @name out. */
bool list_excludes(const char *list, const char *name);

#pragma GCC visibility pop
