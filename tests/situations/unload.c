/* Usage: unload LIBRARY
 * Loads and unloads the library as a plugin's host does, both after closing and without.
 */
#include <dlfcn.h>
#include <psm2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define CALL(name, ...) require(((__typeof__(&name))find(#name))(__VA_ARGS__) == PSM2_OK, #name)

static void *library;

static void require(int holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "unload: %s failed\n", what);
    exit(EXIT_FAILURE);
}

static void *find(const char *name)
{
    void *symbol = dlsym(library, name);

    require(symbol != NULL, name);
    return symbol;
}

static psm2_ep_t open_pair(void)
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
    const psm2_uuid_t key = { 1 };
    psm2_epaddr_t address;
    psm2_error_t error;
    psm2_epid_t epid;
    psm2_ep_t eps[2];

    CALL(psm2_init, &major, &minor);
    CALL(psm2_ep_open, key, NULL, &eps[0], &epid);
    CALL(psm2_ep_open, key, NULL, &eps[1], &epid);
    CALL(psm2_ep_connect, eps[0], 1, &epid, NULL, &error, &address, 0);
    return eps[0];
}

/* A thread or a fork handler that had lost its code would crash here. */
static void live_on(void)
{
    int status = -1;

    usleep(60 * 1000);
    if (!fork())
        _exit(EXIT_SUCCESS);
    require(wait(&status) > 0 && !status, "a child");
}

int main(int argc, char **argv)
{
    require(argc == 2, "reading the arguments");
    for (int round = 0; round < 4; round++) {
        library = dlopen(argv[1], RTLD_NOW);
        require(library != NULL, "dlopen");
        psm2_ep_t ep = open_pair();

        if (round < 2) {
            CALL(psm2_ep_close, ep, PSM2_EP_CLOSE_GRACEFUL, 0);
            require(((__typeof__(&psm2_finalize))find("psm2_finalize"))() == PSM2_OK, "finalize");
        }
        require(!dlclose(library), "dlclose");
        live_on();
    }
    return EXIT_SUCCESS;
}
