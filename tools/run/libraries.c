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

struct search {
    unsigned to_skip;
    char path[PATH_MAX];
};

static int match_libmpi(struct dl_phdr_info *library, size_t size, void *argument)
{
    struct search *search = argument;

    (void)size;
    if (strncmp(file_name(library->dlpi_name), "libmpi", 6) != 0 || search->to_skip--)
        return 0;
    snprintf(search->path, sizeof(search->path), "%s", library->dlpi_name);
    return 1;
}

static void *open_if_mpi(const char *path)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);

    if (!library || dlsym(library, "PMPI_Initialized"))
        return library;
    dlclose(library);
    return NULL;
}

/* dlopen() is kept out of the iteration, whose lock the loader takes after dlopen()'s. */
void *library_open_mpi(void)
{
    void *mpi = open_if_mpi(NULL);

    for (unsigned tried = 0; !mpi; tried++) {
        struct search search = { .to_skip = tried };

        if (!dl_iterate_phdr(match_libmpi, &search))
            break;
        mpi = open_if_mpi(search.path);
    }
    return mpi;
}
