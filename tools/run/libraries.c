/* Finding things among the libraries that the shim's process has loaded. */
#include "platform.h"
#include "shim.h"

#include <dlfcn.h>
#include <err.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VERSION_ROOM = 8192 }; /* the largest MPI_MAX_LIBRARY_VERSION_STRING, MPICH's */

void *library_open_at(const void *address)
{
    Dl_info found;

    return dladdr(address, &found) ? dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

/* RTLD_NEXT misses a library that was loaded with RTLD_LOCAL, but the caller is linked to it. */
void *library_find_next(const char *name, const void *caller)
{
    void *next = dlsym(RTLD_NEXT, name);
    void *library = next ? NULL : library_open_at(caller);

    if (library) {
        next = dlsym(library, name);
        dlclose(library);
    }
    if (!next)
        errx(EXIT_FAILURE, "psm2-run's shim cannot find %s", name);
    return next;
}

/* A program that names one of a library's variables holds the live copy of it. */
void *library_find_variable(void *library, const char *name)
{
    void *address = dlsym(RTLD_DEFAULT, name);

    return address ? address : dlsym(library, name);
}

struct search {
    const char *prefix;
    unsigned to_skip;
    char path[PATH_MAX];
};

static int match_prefix(struct dl_phdr_info *library, size_t size, void *argument)
{
    struct search *search = argument;

    (void)size;
    if (strncmp(file_name(library->dlpi_name), search->prefix, strlen(search->prefix)) != 0 ||
        search->to_skip--)
        return 0;
    snprintf(search->path, sizeof(search->path), "%s", library->dlpi_name);
    return 1;
}

static void *open_if_it_has(const char *path, const char *symbol)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);

    if (!library || dlsym(library, symbol))
        return library;
    dlclose(library);
    return NULL;
}

/* dlopen() is kept out of the iteration, whose lock the loader takes after dlopen()'s. */
void *library_open_loaded(const char *prefix, const char *symbol)
{
    void *library = NULL;

    for (unsigned tried = 0; !library; tried++) {
        struct search search = { .prefix = prefix, .to_skip = tried };

        if (!dl_iterate_phdr(match_prefix, &search))
            break;
        library = open_if_it_has(search.path, symbol);
    }
    return library;
}

void *library_open_mpi(void)
{
    void *mpi = open_if_it_has(NULL, "PMPI_Initialized");

    return mpi ? mpi : library_open_loaded("libmpi", "PMPI_Initialized");
}

const char *library_mpi_version(void *mpi)
{
    int (*describe)(char *, int *) = (int (*)(char *, int *))dlsym(mpi, "PMPI_Get_library_version");
    static char version[VERSION_ROOM];
    int length;

    return *version || (describe && !describe(version, &length)) ? version : "of unknown make";
}

unsigned long open_mpi_release(const char *version)
{
    static const char prefix[] = "Open MPI v";
    unsigned long release = 0;

    if (strncmp(version, prefix, strlen(prefix)) != 0)
        return 0;
    char *rest = (char *)version + strlen(prefix);

    for (int part = 0; part < 3; part++, rest++)
        release = (release << 8) + strtoul(rest, &rest, 10);
    return release;
}

struct mpich_device mpich_device(const char *version)
{
    const char *line = strstr(version, "ICH Device:"); /* MPICH's or MVAPICH's */
    struct mpich_device device = { "" };

    if (line)
        sscanf(line, "ICH Device: %31[^\n]", device.name);
    return device;
}
