/* The shim stands in front of getenv(), to give an MPI and libfabric their defaults.
 *
 * No launcher knows which MPI its program will load, and a default that suits one MPI is fatal to
 * another. When an MPI first asks for a variable of its own, it is loaded, and has not yet opened
 * libfabric. The defaults never enter the environment, so no other program inherits them. */
#include "shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_DEFAULTS = 8 };

static char *(*_Atomic next_getenv)(const char *name);

/* Open MPI asks for this in a thread of its own while MPI_Init() changes the environment, which now
 * and then crashes getenv(). So it is read once, at the start. */
#define RACING_VARIABLE "OMPI_SHOW_MODEL_CALLBACK"
static char *racing_value;

static struct {
    const char *name, *value;
} defaults[MOST_DEFAULTS];
static _Atomic unsigned default_count;

/* An allocator may call getenv() as it starts, and dlsym() may allocate. */
__attribute__((constructor)) static void find_next_getenv(void)
{
    next_getenv = (char *(*)(const char *))dlsym(RTLD_NEXT, "getenv");
    racing_value = variable_of_user(RACING_VARIABLE);
}

char *variable_of_user(const char *name)
{
    if (next_getenv)
        return next_getenv(name);
    size_t length = strlen(name);

    for (char **entry = environ; entry && *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=')
            return *entry + length + 1;
    return NULL;
}

const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value ? value : "";
}

void variable_set_default(const char *name, const char *value)
{
    defaults[default_count].name = name;
    defaults[default_count].value = value;
    default_count++;
}

static char *or_default(const char *name, char *value)
{
    for (unsigned i = 0; i < default_count && !(value && *value); i++)
        if (!strcmp(name, defaults[i].name))
            return (char *)defaults[i].value;
    return value;
}

/* Open MPI knows its thread level by the time that it asks for its BTLs. */
static bool is_first_question_of_an_mpi(const char *name)
{
    return !strcmp(name, "OMPI_MCA_btl") || !strcmp(name, "MPIR_CVAR_CH4_NETMOD") ||
           !strncmp(name, "I_MPI_", strlen("I_MPI_"));
}

/* Choosing calls getenv() too. A launcher asks the same questions, and has no MPI. */
static void choose_once(const char *question)
{
    static atomic_flag is_busy_or_done = ATOMIC_FLAG_INIT;

    if (!atomic_flag_test_and_set(&is_busy_or_done) && !choose_for_mpi(question))
        atomic_flag_clear(&is_busy_or_done);
}

char *getenv(const char *name)
{
    int saved_errno = errno;

    if (!strcmp(name, RACING_VARIABLE))
        return racing_value;
    if (is_first_question_of_an_mpi(name))
        choose_once(name);
    char *value = or_default(name, variable_of_user(name));

    if (!strcmp(name, "FI_PROVIDER_PATH"))
        value = provider_search_path(value, variable_of_user("LD_LIBRARY_PATH"),
                                     or_default("FI_PROVIDER", variable_of_user("FI_PROVIDER")));
    errno = saved_errno;
    return value;
}
