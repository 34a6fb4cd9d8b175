#include "rank.h"
#include "run.h"

#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char usage[] =
    "Usage: psm2-run [--encrypt] [--] COMMAND [ARGUMENT]...\n"
    "Run COMMAND, and all that it starts, on anypsm's libpsm2 or its libfabric provider, with or\n"
    "without an Omni-Path adapter. With Open MPI, MPICH, MVAPICH or Intel MPI either of these\n"
    "works, on one host or on several:\n"
    "\n"
    "  psm2-run mpirun -n 4 PROGRAM\n"
    "  mpirun -n 4 psm2-run PROGRAM\n"
    "\n"
    "  -e, --encrypt  encrypt anypsm's traffic between hosts with the secret in PSM2_KEY_FILE; "
    "unless\n"
    "                 that is set, in ~/.anypsm/key, which is made if there is none. Every host\n"
    "                 must see the same secret there\n"
    "  -h, --help     print this text\n"
    "  -V, --version  print the version\n"
    "\n"
    "In front of mpirun, it takes every PSM2_, HFI_ and FI_ variable to all hosts. An MPI that\n"
    "needs libfabric gets the provider anypsm, unless FI_PROVIDER or a setting of the MPI's own\n"
    "chooses otherwise. An MPI's ranks get PSM2_ON_PEER_LOST=abort unless it is set, and a job\n"
    "that does not use the library is told why.\n"
    "Set PSM2_IDENTIFY=1 to see the library, transports and interface in use.\n"
    "The exit status is that of COMMAND; or 125 if psm2-run fails, 126 if COMMAND cannot be\n"
    "run, and 127 if it is not found.\n";

static char **parse_options(int argc, char **argv, bool *encrypts)
{
    static const struct option known[] = {
        { "encrypt", no_argument, NULL, 'e' },
        { "help", no_argument, NULL, 'h' },
        { "version", no_argument, NULL, 'V' },
        { 0 },
    };
    int letter;

    while ((letter = getopt_long(argc, argv, "+ehV", known, NULL)) == 'e')
        *encrypts = true;
    switch (letter) {
    case -1:
        break;
    case 'h':
        fputs(usage, stdout);
        exit(0);
    case 'V':
        puts("psm2-run (anypsm) " VERSION);
        exit(0);
    default:
        errx(EXIT_OWN_FAILURE, "try 'psm2-run --help'");
    }
    if (optind >= argc)
        errx(EXIT_OWN_FAILURE, "no command given; try 'psm2-run --help'");
    return argv + optind;
}

int main(int argc, char **argv)
{
    bool encrypts = false;
    char **command = parse_options(argc, argv, &encrypts);
    char *self = realpath("/proc/self/exe", NULL);

    if (!self)
        err(EXIT_OWN_FAILURE, "cannot find its own file through /proc/self/exe");
    if (encrypts)
        encrypt_setup();
    openmpi_setup(self, preload_setup(self));
    free(self);
    if (rank_is_launched())
        rank_abort_on_lost_peer();

    openmpi_exec_rank(command);
    execvp(command[0], command);
    err(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run '%s'", command[0]);
}
