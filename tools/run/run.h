/* psm2-run prepares an environment and then becomes the command, so it frees nothing it keeps
 * and every failure ends it. */
#pragma once

#include <stdbool.h>

/* The statuses of env(1), which stay clear of those that commands commonly use. */
enum { EXIT_OWN_FAILURE = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

/* Returns an allocated string. */
char *format(const char *pattern, ...) __attribute__((format(printf, 1, 2)));

/* An unset variable reads as empty, and a NULL @value unsets one. */
const char *env_get(const char *name);
void env_set(const char *name, const char *value);

/* Makes the dynamic loader bring the library and the shim into every program started from here.
 * Returns the names of the variables that do so, joined by semicolons. */
const char *preload_setup(const char *self);

/* Sets PSM2_KEY_FILE, for --encrypt. */
void encrypt_setup(void);

/* Copies the PSM2_, HFI_ and FI_ variables into ones that Open MPI takes to every rank. */
void carry_pack(void);

/* In a rank, sets those of them that it lacks. */
void carry_restore(void);

/* Returns @others and the names of those variables, joined by semicolons. */
const char *carry_list(const char *others);

/* Brings psm2-run and the settings to every rank, and sets the defaults that the user has not. */
void openmpi_setup(const char *self, const char *preload_variables);

/* Runs a rank's program from where mpirun would have found it. Returns if it is not there. */
void openmpi_exec_rank(char **command);

/* As far as can be told without the library. */
bool host_has_several_addresses(void);
