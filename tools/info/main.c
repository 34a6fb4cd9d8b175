/* psm2-info: what the library would do on this host, and why. */
#include "info.h"

#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "Usage: psm2-info [--json]\n"
    "Print anypsm's version; the transports, adapters and interfaces of this host, with which\n"
    "would be used and why; every setting; and warnings of what will hurt, with the cure.\n"
    "\n"
    "  -j, --json     print one JSON object\n"
    "  -h, --help     print this text\n"
    "  -V, --version  print the version\n"
    "\n"
    "It opens the network device as an endpoint would, and sends nothing.\n";

static bool wants_json(int argc, char **argv)
{
    static const struct option known[] = {
        { "json", no_argument, NULL, 'j' },
        { "help", no_argument, NULL, 'h' },
        { "version", no_argument, NULL, 'V' },
        { 0 },
    };
    bool json = false;

    for (int letter; (letter = getopt_long(argc, argv, "jhV", known, NULL)) != -1; json = true) {
        if (letter == 'h' || letter == 'V')
            exit(fputs(letter == 'h' ? usage : "psm2-info (anypsm) " VERSION "\n", stdout) < 0);
        if (letter != 'j')
            errx(2, "try --help");
    }
    if (optind < argc)
        errx(2, "%s: no operand is taken; try --help", argv[optind]);
    return json;
}

int main(int argc, char **argv)
{
    struct config config;
    struct failure why;

    write_begin(wants_json(argc, argv));
    bool is_refused = config_read(&config, &why);

    survey_transports(&config);
    survey_adapters();
    survey_interfaces(&config);
    survey_settings();
    fflush(stdout);
    warn_of_trouble(&config, is_refused ? why.text : NULL);
    write_end();
    return fclose(stdout) != 0;
}
