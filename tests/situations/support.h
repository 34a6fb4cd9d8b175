/* What the situations share: clocks, a look at the process from outside, and isolation. */
#ifndef SITUATIONS_SUPPORT_H
#define SITUATIONS_SUPPORT_H

#include <time.h>

#include "transfer.h"

#define MILLISECOND (SECOND / 1000)
#define MICROSECOND (SECOND / 1000000)

enum { NOBODY = 65534 };

int64_t read_clock(clockid_t clock);
int64_t now(void);
void pause_for(int64_t time);

/* Prints a measurement. */
__attribute__((format(printf, 1, 2))) void figure(const char *format, ...);

/* Prints the time since @start, which must be under @deadline. Deadlines are several times what a
 * user should see, since tests share their machine.
 */
void check_time(const char *what, int64_t start, int64_t deadline);

/* Prints @bytes, which must be under @limit unless a sanitizer has taken over the memory. */
void check_memory(const char *what, int64_t bytes, int64_t limit);

/* What a process holds. */
int count_entries(const char *directory);
int64_t heap_bytes(void);
int64_t proc_bytes(const char *file, const char *field);
int count_lines(const char *file, const char *containing);

/* Collects what is written to stdout and stderr in between. The text lasts until the next end. */
void capture_begin(void);
const char *capture_end(void);
int count_occurrences(const char *text, const char *part);
void check_contains(const char *text, const char *part);

/* The library's words for the last error, after this handler has been registered. */
extern char last_error[PSM2_ERRSTRING_MAXLEN];
psm2_error_t remember_error(psm2_ep_t ep, psm2_error_t error, const char *text,
                            psm2_error_token_t token);

void set(const char *name, const char *value);

/* For a BARE case: what the harness does before and after any other. */
void join(struct rank *rank);
void leave(struct rank *rank);

/* Opens an endpoint that the other ranks do not learn of. */
void open_private(struct rank *rank);
psm2_error_t try_connect(struct rank *rank, psm2_epid_t epid, int64_t timeout);

/* Ranks 0 and 1 send each other a message of every kind. */
void exchange_all_kinds(struct rank *rank, uint32_t id);

/* To be called before the library starts, so that its thread is confined too. */
void confine_to(int cores);

void stop_rank(int index);
void resume_rank(int index);

/* These skip the case where it cannot be done. */
void need_program(const char *name);
void isolate(int namespaces);
void become_user(uid_t uid);

/* A network namespace of this rank's own, in which the library chooses its interface itself. */
void isolate_network(void);
int open_namespace_of(int index, const char *kind);
void enter_namespace_of(int index, const char *kind);

__attribute__((format(printf, 1, 2))) void shell(const char *format, ...);

/* The epid's UDP port, at its IPv4 address. */
struct sockaddr_in;
void address_of_epid(psm2_epid_t epid, struct sockaddr_in *address);

/* Sets PSM2_UDP_PORT_RANGE to one port that is free on loopback. */
void use_one_port(void);

#endif
