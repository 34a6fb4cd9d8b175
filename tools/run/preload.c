/* The library is preloaded, not searched for: once it is in, the loader matches every request for
 * libpsm2.so.2 against its soname, whatever RPATH and LD_LIBRARY_PATH say. */
#include "platform.h"
#include "run.h"

#include <err.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

static const char *host_name(void)
{
    static struct utsname host;

    uname(&host);
    return host.nodename;
}

static char *find_library_dir(const char *self)
{
    char *relative = format("%.*s/%s", (int)(strrchr(self, '/') - self), self, BIN_TO_LIB);
    char *dir = realpath(relative, NULL);

    if (!dir)
        err(EXIT_OWN_FAILURE, "incomplete installation on %s: %s", host_name(), relative);
    if (strpbrk(dir, ":;"))
        errx(EXIT_OWN_FAILURE, "the dynamic loader cannot use a path with ':' or ';': %s", dir);
    free(relative);
    return dir;
}

static void append_preload(const char *entry)
{
    const char *old = env_get("LD_PRELOAD");
    char *new = format("%s%s%s", old, *old ? ":" : "", entry);

    env_set("LD_PRELOAD", new);
    free(new);
}

/* A process has room for one libpsm2. This also undoes an enclosing psm2-run. */
static void drop_rival_preloads(void)
{
    char *old = format("%s", env_get("LD_PRELOAD"));

    env_set("LD_PRELOAD", "");
    for (char *rest = old, *entry; (entry = strsep(&rest, ": "));)
        if (*entry && !strstr(file_name(entry), "libpsm2.so") &&
            strcmp(file_name(entry), SHIM) != 0)
            append_preload(entry);
    free(old);
}

/* The user's preloads stay in front, where a sanitizer's runtime or a wrapper must be. */
static void preload(const char *dir, const char *file, bool by_name)
{
    char *path = format("%s/%s", dir, file);

    if (access(path, R_OK))
        err(EXIT_OWN_FAILURE, "incomplete installation on %s: %s", host_name(), path);
    append_preload(by_name ? file : path);
    free(path);
}

static void search_first(const char *dir)
{
    const char *old = env_get("LD_LIBRARY_PATH");
    char *new = format("%s%s%s", dir, *old ? ":" : "", old);

    if (strcspn(old, ":") != strlen(dir) || strncmp(old, dir, strlen(dir)) != 0)
        env_set("LD_LIBRARY_PATH", new);
    free(new);
}

const char *preload_setup(const char *self)
{
    char *library_dir = find_library_dir(self);
    char *private_dir = format("%s/%s", library_dir, PRIVATE_DIR);
    /* Spaces separate the entries of LD_PRELOAD, but not those of LD_LIBRARY_PATH. */
    bool by_name = strchr(private_dir, ' ') != NULL;

    drop_rival_preloads();
    preload(private_dir, SHIM, by_name); /* first, to stand in front of psm2_ep_open() */
    if (by_name) {
        search_first(private_dir);
        preload(private_dir, LIBRARY_ALIAS, true);
    } else {
        preload(library_dir, "libpsm2.so.2", false);
    }
    free(private_dir);
    free(library_dir);
    return by_name ? "LD_PRELOAD;LD_LIBRARY_PATH" : "LD_PRELOAD";
}
