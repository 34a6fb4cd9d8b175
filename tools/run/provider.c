/* The libfabric provider that belongs to the shim's installation, and how libfabric finds it. */
#include "mca.h"
#include "platform.h"
#include "shim.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OLDEST_LIBFABRIC = (1 << 16) + 17 };

static char own_folder[PATH_MAX]; /* empty if the provider is not there */

static int folder_length(const char *path)
{
    return (int)(file_name(path) - path);
}

static void find_own_folder(void)
{
    char path[PATH_MAX];
    Dl_info shim;

    if (!dladdr(own_folder, &shim))
        return;
    snprintf(path, sizeof(path), "%.*s../libfabric/" PROVIDER_FILE, folder_length(shim.dli_fname),
             shim.dli_fname);
    if (access(path, R_OK))
        return;
    path[folder_length(path)] = '\0';
    if (!realpath(path, own_folder))
        *own_folder = '\0';
}

bool provider_is_installed(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_own_folder);
    return *own_folder;
}

/* Returns fi_version() of the libfabric that this process has loaded, or NULL. */
static void *find_libfabric(void)
{
    void *library = library_open_loaded("libfabric.so.1", "fi_version");
    void *function = library ? dlsym(library, "fi_version") : NULL;

    if (library)
        dlclose(library);
    return function;
}

enum libfabric_state libfabric_state(void)
{
    uint32_t (*version)(void) = (uint32_t(*)(void))find_libfabric();

    if (!version)
        return LIBFABRIC_NOT_LOADED;
    return version() < OLDEST_LIBFABRIC ? LIBFABRIC_TOO_OLD : LIBFABRIC_SUITS;
}

/* A path replaces libfabric's own search, so this spells out where that would have looked.
 * Intel's reads only the first folder in full, and keeps its providers beside itself. */
static char *add_to_usual_folders(const char *library_path)
{
    void *function = find_libfabric();
    Dl_info libfabric;
    char *path;

    if (!function || !dladdr(function, &libfabric))
        return NULL;
    const char *file = libfabric.dli_fname;
    bool has_more = library_path && *library_path;

    if (asprintf(&path, "%.*s:%.*slibfabric:%s%s%s", folder_length(file), file, folder_length(file),
                 file, has_more ? library_path : "", has_more ? ":" : "", own_folder) < 0)
        return NULL;
    return path;
}

/* libfabric asks once or twice, and may keep the answer, so that is never freed. */
char *provider_search_path(char *given, const char *library_path, const char *providers)
{
    bool is_open_to_all = !providers || !*providers || *providers == '^';
    char *path = NULL;

    if (!(is_open_to_all || list_names(providers, PROVIDER)) || !provider_is_installed())
        return given;
    if (!is_open_to_all && !strcasecmp(providers, PROVIDER))
        return own_folder;
    if (!given || !*given)
        path = add_to_usual_folders(library_path);
    else if (asprintf(&path, "%s:%s", given, own_folder) < 0)
        path = NULL;
    return path ? path : given;
}

struct endpoint_counts provider_count_endpoints(void)
{
    void *library = library_open_loaded(PROVIDER_FILE, "anypsm_fi_count_endpoints");
    struct endpoint_counts counts = { 0 };

    if (library) {
        counts =
            ((__typeof__(&anypsm_fi_count_endpoints))dlsym(library, "anypsm_fi_count_endpoints"))();
        dlclose(library);
    }
    return counts;
}
