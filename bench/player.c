/* One side of a benchmark. compare.py starts a pair for each library, and has the pairs play
 * short rounds in turn; between its rounds a player sleeps on a socket. A line each way:
 *
 *   player: SIDE IDENTITY
 *   driver: PATTERN SIZE REPEATS
 *   player: SECONDS-PER-MESSAGE SECONDS-IN-ALL CACHE-LINE-BEFORE CACHE-LINE-AFTER
 */
#include "backend.h"
#include "meeting.h"
#include "patterns.h"

#include <err.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

static FILE *call_driver(const char *path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    FILE *driver;

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) ||
        !(driver = fdopen(fd, "r")))
        err(1, "%s", path);
    return driver;
}

/* Only this thread: a library's own threads stay free, as they would be under no binding. */
static void pin_to(int cpu)
{
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof(cpus), &cpus))
        err(1, "cannot run on CPU %d", cpu);
}

static void play_rounds(FILE *driver, int side)
{
    char line[64], pattern[16];
    size_t size;
    long repeats;

    while (fgets(line, sizeof(line), driver)) {
        if (sscanf(line, "%15s %zu %ld", pattern, &size, &repeats) != 3)
            errx(1, "not a round: %s", line);
        double elapsed, before = meeting_time_cache_line();
        double each = pattern_measure(pattern, side, size, repeats, &elapsed);
        double after = meeting_time_cache_line();
        dprintf(fileno(driver), "%g %g %g %g\n", each, elapsed, before, after);
    }
}

int main(int argc, char **argv)
{
    if (argc != 6)
        errx(2, "scripts/bench runs this, as: SOCKET MEETING-FILE CPU-0 CPU-1 SIDE");
    int side = backend_start(atoi(argv[5]));
    FILE *driver = call_driver(argv[1]);

    meeting_join(argv[2], side);
    backend_connect();
    if (backend_add_silent_peers)
        backend_add_silent_peers();
    pin_to(atoi(argv[3 + side]));
    dprintf(fileno(driver), "%d %s\n", side, backend_identity());
    play_rounds(driver, side);
    backend_close();
    return fclose(driver) != 0;
}
