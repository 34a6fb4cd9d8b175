/* Assertions for ranks. CMocka's own cannot cross a fork or a thread, so a rank that fails prints
 * why and exits, and the parent turns that into a CMocka failure.
 */
#ifndef API_CHECK_H
#define API_CHECK_H

#include <psm2.h>
#include <stdbool.h>
#include <stdint.h>

enum { EXIT_SKIPPED = 77, EXIT_LATE = 78 };

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define FAIL(...) check_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))
#define EQUAL(actual, expected) \
    check_equal((uint64_t)(actual), (uint64_t)(expected), #actual, __FILE__, __LINE__)
#define OK(call) EQUAL(call, PSM2_OK)

/* An error that reaches the handler fails the case, except inside these two. REPORTS requires it
 * to get there exactly once; RETURNS leaves that open.
 */
#define REPORTS(call, error) \
    (check_allow_errors(), EQUAL(call, error), check_reported(error, #call, __FILE__, __LINE__))
#define RETURNS(call, error) (check_allow_errors(), EQUAL(call, error), check_forbid_errors())
#define REFUSES(call) REPORTS(call, PSM2_PARAM_ERR)

/* Says what this thread is doing, for the message of a later failure. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);

/* Ends the case as skipped. */
_Noreturn void skip_case(const char *reason);

/* The descriptor that failures are told on: stderr, unless a case has taken that over. */
extern int check_output;

void check_set_deadline(unsigned seconds);
void check_install_error_handler(void);
void check_name_thread(int rank);
void check_allow_errors(void);
void check_forbid_errors(void);
void check_reported(psm2_error_t error, const char *call, const char *file, int line);

__attribute__((format(printf, 3, 4))) _Noreturn void check_fail(const char *file, int line,
                                                                const char *format, ...);

static inline void check_equal(uint64_t actual, uint64_t expected, const char *text,
                               const char *file, int line)
{
    if (actual != expected)
        check_fail(file, line, "%s is %lld (%#llx), not %lld (%#llx)", text, (long long)actual,
                   (unsigned long long)actual, (long long)expected, (unsigned long long)expected);
}

#endif
