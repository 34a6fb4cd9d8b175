/* --encrypt: names a key file for the job, and makes it if this is the psm2-run that launches. */
#include "rank.h"
#include "run.h"
#include "site_file.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KEY_FILE "PSM2_KEY_FILE"

enum { SECRET_BYTES = 32 };

static const char *home_folder(void)
{
    const struct passwd *user = *env_get("HOME") == '/' ? NULL : getpwuid(geteuid());
    const char *home = user ? user->pw_dir : env_get("HOME");

    if (*home != '/')
        errx(EXIT_OWN_FAILURE, "--encrypt finds no home folder: set HOME, or " KEY_FILE);
    return home;
}

static bool write_secret(int fd)
{
    unsigned char secret[SECRET_BYTES];
    char text[2 * SECRET_BYTES + 1];

    if (syscall(SYS_getrandom, secret, sizeof(secret), 0) != sizeof(secret))
        return false;
    for (size_t i = 0; i < 2 * sizeof(secret); i++)
        text[i] = "0123456789abcdef"[secret[i / 2] >> i % 2 * 4 & 0xf];
    text[sizeof(text) - 1] = '\n';
    errno = ENOSPC; /* for a short write */
    bool is_written = write(fd, text, sizeof(text)) == sizeof(text) && !fsync(fd);

    explicit_bzero(secret, sizeof(secret));
    explicit_bzero(text, sizeof(text));
    return is_written;
}

/* The file appears whole or not at all, and link() never replaces one that another launch has made
 * meanwhile. */
static void make_key_file(const char *folder, const char *path)
{
    char *draft = format("%s.XXXXXX", path);
    int fd = mkdir(folder, S_IRWXU) && errno != EEXIST ? -1 : mkostemp(draft, O_CLOEXEC);
    bool is_made = fd >= 0 && write_secret(fd) && (!link(draft, path) || errno == EEXIST);
    int cause = errno;

    if (fd >= 0) {
        close(fd);
        unlink(draft);
    }
    free(draft);
    if (!is_made)
        errx(EXIT_OWN_FAILURE,
             "--encrypt cannot make %s (%s): name a key file of your own in " KEY_FILE, path,
             strerror(cause));
}

/* Each host of a job would make a secret of its own.  A batch script has SLURM_PROCID as well, but
 * only a task of srun has a step's size. */
static bool is_one_of_many(void)
{
    return rank_is_launched() || getenv("PMI_ID") ||
           strtol(env_get("SLURM_STEP_NUM_TASKS"), NULL, 10) > 1;
}

void encrypt_setup(void)
{
    char given[PATH_MAX];

    if (getenv("OMPI_COMM_WORLD_RANK"))
        carry_restore();
    /* Another host may have another site file. */
    if (setting_is_given(KEY_FILE, given, sizeof(given))) {
        env_set(KEY_FILE, given);
        return;
    }
    char *folder = format("%s/.anypsm", home_folder()), *path = format("%s/key", folder);

    if (access(path, F_OK)) {
        if (is_one_of_many())
            errx(EXIT_OWN_FAILURE,
                 "--encrypt finds no %s on this host, and a rank does not make one: run 'psm2-run "
                 "--encrypt true' once, and copy that file to the hosts that do not share its "
                 "folder",
                 path);
        make_key_file(folder, path);
    }
    env_set(KEY_FILE, path);
    free(folder);
    free(path);
}
