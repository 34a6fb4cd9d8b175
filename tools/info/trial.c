/* A trial: a child opens an endpoint with the library itself, and its complaints are kept. */
#include "info.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int open_endpoint(void)
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
    psm2_uuid_t job_key;
    psm2_epid_t epid;
    psm2_ep_t ep;

    setenv("PSM2_IDENTIFY", "0", true);
    setenv("PSM2_NO_VERBOSE_ERRORS", "0", true);
    psm2_uuid_generate(job_key);
    return psm2_init(&major, &minor) || psm2_ep_open(job_key, NULL, &ep, &epid);
}

static void read_complaints(int fd, struct trial *trial)
{
    FILE *stream = fdopen(fd, "r");
    char line[sizeof(trial->complaints[0])];

    if (!stream)
        err(1, "cannot read the library's complaints");
    while (fgets(line, sizeof(line), stream)) {
        unsigned place = MIN(trial->count, ARRAY_SIZE(trial->complaints) - 1);

        if (sscanf(line, "anypsm[%*[0-9]]: %511[^\n]", trial->complaints[place]) == 1)
            trial->count = place + 1;
    }
    fclose(stream);
}

void trial_run(struct trial *trial)
{
    int ends[2], status;
    pid_t child;

    if (pipe(ends) || (child = fork()) < 0)
        err(1, "cannot start a process");
    if (!child)
        _exit(dup2(ends[1], STDERR_FILENO) < 0 || open_endpoint());
    close(ends[1]);
    trial->count = 0;
    read_complaints(ends[0], trial);
    trial->opened = waitpid(child, &status, 0) == child && !status;
}
