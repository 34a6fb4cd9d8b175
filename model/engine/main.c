/* psm2-model is two processes: this one, and the engine, which is the parent of the command.
 * Whichever of them outlives the other cleans up. */
#include "base.h"
#include "engine.h"
#include "inject.h"
#include "options.h"
#include "processes.h"
#include "rules.h"
#include "sysfs.h"

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns the wait status of @engine, which gets the signals sent to this process meanwhile.
 * Those of a terminal reach the command anyway. */
static int await_engine(pid_t engine, const sigset_t *signals)
{
    siginfo_t signal;
    int status;

    while (waitpid(engine, &status, WNOHANG) != engine)
        if (sigwaitinfo(signals, &signal) > 0 && signal.si_signo != SIGCHLD &&
            signal.si_code != SI_KERNEL)
            kill(engine, signal.si_signo);
    return status;
}

static int run_model(void)
{
    static const int relayed[] = { SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2 };
    sigset_t signals, original;
    pid_t front = getpid();

    sigemptyset(&signals);
    for (size_t i = 0; i < COUNT_OF(relayed); i++)
        sigaddset(&signals, relayed[i]);
    sigprocmask(SIG_BLOCK, &signals, &original);
    signal(SIGCHLD, SIG_DFL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    sysfs_make_root();

    pid_t engine = fork();
    if (engine == 0)
        _exit(engine_run(front, &signals, &original));
    if (engine < 0)
        say("fork: %s", strerror(errno));
    int status = engine < 0 ? EXIT_MODEL_FAILED << 8 : await_engine(engine, &signals);

    end_descendants();
    sysfs_remove_root();
    if (WIFSIGNALED(status))
        die("the engine was ended by signal %d", WTERMSIG(status));
    return WEXITSTATUS(status);
}

int main(int count, char **arguments)
{
    options_parse(arguments + (count > 0));
    if (options.list_rules)
        rules_print();
    else if (options.inject)
        inject_request(options.inject);
    else
        return run_model();
    return 0;
}
