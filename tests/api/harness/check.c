#include "check.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#if __has_include(<execinfo.h>)
#include <execinfo.h>
#else /* musl */
#define backtrace(frames, count) (void)(frames)
#define backtrace_symbols_fd(frames, count, fd) (count)
#endif

static _Thread_local struct {
    char name[24];
    char note[160];
    bool errors_allowed;
    int errors;
    psm2_error_t last_error;
} thread;

int check_output = STDERR_FILENO;

void note(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(thread.note, sizeof(thread.note), format, args);
    va_end(args);
}

void check_name_thread(int rank)
{
    snprintf(thread.name, sizeof(thread.name), "rank %d: ", rank);
}

/* Runs in a signal handler too. The addresses are for addr2line. */
static _Noreturn void exit_with_trace(const char *message, int status)
{
    const char *parts[] = { thread.name, message, *thread.note ? "\n  during: " : "", thread.note,
                            "\n" };
    struct iovec pieces[COUNT(parts)];
    void *frames[16];

    for (int i = 0; i < COUNT(parts); i++)
        pieces[i] = (struct iovec){ (void *)parts[i], strlen(parts[i]) };
    if (writev(check_output, pieces, COUNT(pieces)) > 0)
        backtrace_symbols_fd(frames, backtrace(frames, COUNT(frames)), check_output);
    _exit(status);
}

void check_fail(const char *file, int line, const char *format, ...)
{
    char message[1024];
    int used = snprintf(message, sizeof(message), "%s:%d: ", strrchr(file, '/') + 1, line);
    va_list args;

    va_start(args, format);
    vsnprintf(message + used, sizeof(message) - used, format, args);
    va_end(args);
    exit_with_trace(message, EXIT_FAILURE);
}

void skip_case(const char *reason)
{
    dprintf(check_output, "Skipped: %s\n", reason);
    _exit(EXIT_SKIPPED);
}

static void on_deadline(int signal)
{
    (void)signal;
    exit_with_trace("the deadline has passed", EXIT_LATE);
}

static psm2_error_t on_error(psm2_ep_t ep, psm2_error_t error, const char *text,
                             psm2_error_token_t token)
{
    (void)ep, (void)token;
    if (!thread.errors_allowed)
        FAIL("error %d reached the handler: %s", error, text);
    CHECK(text && *text && strlen(text) < PSM2_ERRSTRING_MAXLEN);
    thread.errors++;
    thread.last_error = error;
    return error;
}

void check_set_deadline(unsigned seconds)
{
    void *frame;

    backtrace(&frame, 1); /* loads the unwinder, which the signal handler could not */
    sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_deadline }, NULL);
    alarm(seconds);
}

void check_install_error_handler(void)
{
    OK(psm2_error_register_handler(NULL, on_error));
}

void check_allow_errors(void)
{
    thread.errors_allowed = true;
    thread.errors = 0;
}

void check_forbid_errors(void)
{
    thread.errors_allowed = false;
}

void check_reported(psm2_error_t error, const char *call, const char *file, int line)
{
    check_forbid_errors();
    if (thread.errors != 1 || thread.last_error != error)
        check_fail(file, line, "%s made %d reports to the error handler, not one of error %d", call,
                   thread.errors, error);
}
