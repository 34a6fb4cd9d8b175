/* A case is a function that each of its ranks runs. Ranks are processes, forked before the library
 * is touched, which share a page for their epids and barriers. With --self they are threads on one
 * endpoint instead, and so on one MQ: a case that both ranks send in must tell the directions apart
 * by tag, and one that reads the completed queue must let only one rank add to it.
 */
#ifndef API_JOB_H
#define API_JOB_H

#include <psm2.h>
#include <psm2_am.h>
#include <psm2_mq.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "check.h"

#define SECOND INT64_C(1000000000)
#define LONG_TIMEOUT (30 * SECOND)

enum { MAX_RANKS = 64, ANY_RANK = -1 };

/* By default a rank starts with an open endpoint that is connected to every rank's. */
enum case_flag {
    BARE = 1 << 0,        /* starts before psm2_init(), and cleans up by itself */
    UNCONNECTED = 1 << 1, /* starts with every rank's epid, but no address */
    APART = 1 << 2,       /* needs a transport between endpoints, so --self leaves it out */
    DATA = 1 << 3,        /* is about the contents of MQ buffers, so --data selects it */
    LONG = 1 << 4,        /* runs only with --long */
    NO_HANDLER = 1 << 5,  /* keeps the library's initial error handler */
};

enum transport { OVER_SELF, OVER_SHM, OVER_NETWORK };

struct rank {
    int index, count;
    bool owns_endpoint; /* false in a thread that borrows the endpoint of rank 0 */
    psm2_ep_t ep;       /* a case that closes it sets this to NULL */
    psm2_mq_t mq;
    psm2_epid_t epids[MAX_RANKS];
    psm2_epaddr_t peers[MAX_RANKS];
};

struct api_case {
    const char *name;
    void (*run)(struct rank *rank);
    int ranks;
    unsigned flags;
};

/* Defines a case. Its body sees `rank`. */
#define CASE(name, ranks, flags)                                          \
    static void name(struct rank *rank);                                  \
    __attribute__((constructor)) static void add_##name(void)             \
    {                                                                     \
        static struct api_case added = { #name, name, (ranks), (flags) }; \
        suite_add(&added);                                                \
    }                                                                     \
    static void name(struct rank *rank __attribute__((unused)))

struct settings {
    enum transport transport;
    unsigned deadline_s;
    uint64_t seed;
};
extern struct settings settings;

/* Memory that all the ranks of a case share. */
struct board {
    psm2_uuid_t key;
    _Atomic psm2_epid_t epids[MAX_RANKS];
    _Atomic pid_t pids[MAX_RANKS];
    atomic_bool doomed[MAX_RANKS];     /* see kill_rank() */
    atomic_int barriers[MAX_RANKS];    /* how many each rank has reached */
    atomic_int counters[4];            /* for the case's own use; they start at 0 */
    _Atomic int64_t values[MAX_RANKS]; /* likewise */
};
extern struct board *board;

void suite_add(struct api_case *added);

/* Runs a case. Returns 0, or the wait status of the first rank that did not end well. */
int job_run(const struct api_case *test);

void start_library(void);

/* Opens the rank's endpoint and MQ, and learns the epids of all. Every rank must call it. */
void open_endpoint(struct rank *rank);
void close_endpoint(struct rank *rank);
psm2_epaddr_t connect_epid(psm2_ep_t ep, psm2_epid_t epid);
void connect_rank(struct rank *rank, int peer);
void disconnect_rank(struct rank *rank, int peer, int mode);

/* Makes one pass of progress, and yields if it found nothing. */
void progress(struct rank *rank);

/* Makes progress for long enough that something wrongly on its way is likely to arrive. */
void linger(struct rank *rank);

/* Waits for the other ranks, making progress. */
void barrier(struct rank *rank);

/* Waits for the other ranks, outside the library. It pairs with barrier() in others. */
void barrier_away(struct rank *rank);

/* Ends this process with no word to the library. Barriers no longer wait for it. */
_Noreturn void vanish(struct rank *rank);

/* Ends a rank with SIGKILL, and waits until it is gone. Barriers no longer wait for it. */
void kill_rank(int index);

#endif
