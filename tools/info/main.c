/* psm2-info: what the library would do on this host, and why. */
#include "info.h"
#include "inspect.h"

#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char usage[] =
    "Usage: psm2-info [--json] [--pid PID]\n"
    "Print anypsm's version; the transports, adapters and interfaces of this host, with which\n"
    "would be used and why; the libfabric provider, if it is installed; every setting, and\n"
    "whether the environment or the site file gave it; and warnings of what will hurt, with\n"
    "the cure.\n"
    "\n"
    "  -j, --json     print one JSON object\n"
    "  -p, --pid PID  show instead the endpoints of a running process of this user's: waiting\n"
    "                 receives and sends, unexpected messages, peers, paths and counters\n"
    "  -h, --help     print this text\n"
    "  -V, --version  print the version\n"
    "\n"
    "Without --pid it opens an endpoint, and sends nothing. With --pid it exits with 1 if the\n"
    "process has no endpoint, cannot be asked, or has not answered after 3 s.\n";

/* Returns whether JSON is wanted, and sets @pid if --pid is given. */
static bool read_options(int argc, char **argv, const char **pid)
{
    static const struct option known[] = {
        { "json", no_argument, NULL, 'j' },
        { "pid", required_argument, NULL, 'p' },
        { "help", no_argument, NULL, 'h' },
        { "version", no_argument, NULL, 'V' },
        { 0 },
    };
    bool json = false;

    for (int letter; (letter = getopt_long(argc, argv, "jp:hV", known, NULL)) != -1;) {
        if (letter == 'h' || letter == 'V')
            exit(fputs(letter == 'h' ? usage : "psm2-info (anypsm) " VERSION "\n", stdout) < 0);
        if (letter == 'j')
            json = true;
        else if (letter == 'p')
            *pid = optarg;
        else
            errx(2, "try --help");
    }
    if (optind < argc)
        errx(2, "%s: no operand is taken; try --help", argv[optind]);
    return json;
}

/* The trial has the library's complaints already, so these are kept off stderr. */
static bool read_config_quietly(struct config *config)
{
    int saved = dup(STDERR_FILENO);
    struct failure ignored;

    close(STDERR_FILENO);
    bool is_valid = !config_read(config, &ignored);

    if (saved >= 0) {
        dup2(saved, STDERR_FILENO);
        close(saved);
    }
    return is_valid;
}

int main(int argc, char **argv)
{
    const char *pid = NULL;
    bool json = read_options(argc, argv, &pid);
    struct config config;
    struct trial trial;

    if (pid)
        return inspect(pid, json);
    trial_run(&trial);
    write_begin(json);
    survey_transports(read_config_quietly(&config) ? &config : NULL);
    survey_adapters();
    survey_interfaces(&config);
    survey_provider();
    survey_settings();
    fflush(stdout);
    warn_of_trouble(&config, &trial);
    write_end();
    return fclose(stdout) != 0;
}
