/* Two processes pass a buffer in GPU memory back and forth, and compare the rate with that of bare
 * CUDA copies.  A real program would link CUDA; this one loads it, so as to build anywhere.
 *
 * Usage: gpu-pingpong [BYTES] */
#include "meet.h"

#include <dlfcn.h>
#include <err.h>
#include <psm2.h>
#include <psm2_mq.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>

enum { ROUNDS = 20, TAG = 1 };

/* Calls the driver's function @name, whose parameters have the @types.  On 64-bit Linux a device
 * address is passed like a pointer. */
#define CUDA(name, types, ...) check_cuda(((int(*) types)find(name))(__VA_ARGS__), name)

struct link {
    psm2_ep_t ep;
    psm2_mq_t mq;
    psm2_epaddr_t peer;
};

static void *find(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = driver ? dlsym(driver, name) : NULL;

    if (!function)
        errx(1, "%s", dlerror());
    return function;
}

static void check_cuda(int result, const char *name)
{
    if (result)
        errx(1, "%s returned %d", name, result);
}

static void check(psm2_error_t error)
{
    if (error != PSM2_OK)
        errx(1, "%s", psm2_error_get_string(error));
}

static double seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void start_cuda(void)
{
    void *context;
    int device;

    CUDA("cuInit", (unsigned), 0);
    CUDA("cuDeviceGet", (int *, int), &device, 0);
    CUDA("cuDevicePrimaryCtxRetain", (void **, int), &context, device);
    CUDA("cuCtxPushCurrent_v2", (void *), context);
}

static struct link open_link(int partner, const psm2_uuid_t job_key)
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
    psm2_epid_t mine, theirs;
    psm2_error_t peer_error;
    struct link link;

    setenv("PSM2_CUDA", "1", 1); /* all that GPU buffers need */
    check(psm2_init(&major, &minor));
    check(psm2_ep_open(job_key, NULL, &link.ep, &mine));
    check(psm2_mq_init(link.ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &link.mq));
    meet_swap(partner, &mine, &theirs, sizeof(mine));
    check(psm2_ep_connect(link.ep, 1, &theirs, NULL, &peer_error, &link.peer, 0));
    return link;
}

static void receive(const struct link *link, void *buffer, uint32_t size)
{
    psm2_mq_req_t request;
    psm2_mq_status_t status;

    check(psm2_mq_irecv(link->mq, TAG, ~0ULL, 0, buffer, size, NULL, &request));
    check(psm2_mq_wait(&request, &status));
    check(status.error_code); /* where a CUDA error shows */
}

/* Returns the seconds for each message.  The first round, which maps and pins, does not count. */
static double play(const struct link *link, bool serves, void *out, void *in, uint32_t size)
{
    double start = 0;

    for (int round = 0; round <= ROUNDS; round++) {
        if (round == 1)
            start = seconds();
        if (serves)
            check(psm2_mq_send(link->mq, link->peer, 0, TAG, out, size));
        receive(link, in, size);
        if (!serves)
            check(psm2_mq_send(link->mq, link->peer, 0, TAG, in, size));
    }
    return (seconds() - start) / (2 * ROUNDS);
}

static double time_bare_copy(const char *function, void *to, void *from, uint32_t size)
{
    void *stream;

    CUDA("cuStreamCreate", (void **, unsigned), &stream, 1 /* non-blocking */);
    double start = seconds();

    for (int round = 0; round < ROUNDS; round++)
        CUDA(function, (void *, void *, size_t, void *), to, from, size, stream);
    CUDA("cuStreamSynchronize", (void *), stream);
    return (seconds() - start) / ROUNDS;
}

static void serve(const struct link *link, void *out, void *in, uint32_t size)
{
    unsigned char *sent = malloc(size), *echo = malloc(size);

    if (!sent || !echo)
        err(1, "malloc");
    for (uint32_t i = 0; i < size; i++)
        sent[i] = i % 251 + 1;
    CUDA("cuMemcpyHtoD_v2", (void *, void *, size_t), out, sent, size);
    printf("PSM2, one way:            %8.2f GB/s\n", size / play(link, true, out, in, size) / 1e9);
    CUDA("cuMemcpyDtoH_v2", (void *, void *, size_t), echo, in, size);
    if (memcmp(sent, echo, size) != 0)
        errx(1, "the data came back changed");

    CUDA("cuMemHostRegister_v2", (void *, size_t, unsigned), echo, size, 0);
    printf("CUDA, device to device:   %8.2f GB/s\n",
           size / time_bare_copy("cuMemcpyDtoDAsync_v2", in, out, size) / 1e9);
    printf("CUDA, device to host:     %8.2f GB/s\n",
           size / time_bare_copy("cuMemcpyDtoHAsync_v2", echo, out, size) / 1e9);
    CUDA("cuMemHostUnregister", (void *), echo);
    free(sent);
    free(echo);
}

int main(int argc, char **argv)
{
    char *rest = NULL;
    unsigned long long size = argc > 1 ? strtoull(argv[1], &rest, 10) : 64 << 20;
    psm2_uuid_t job_key;
    void *out, *in;
    pid_t child;
    int status = 0;

    if (argc > 2 || (rest && *rest) || !size || size > UINT32_MAX)
        errx(2, "usage: gpu-pingpong [BYTES], from 1 to %u", UINT32_MAX);
    psm2_uuid_generate(job_key);
    int partner = meet_fork(&child); /* before CUDA starts, since it does not survive a fork */
    struct link link = open_link(partner, job_key);

    start_cuda();
    CUDA("cuMemAlloc_v2", (void **, size_t), &out, size);
    CUDA("cuMemAlloc_v2", (void **, size_t), &in, size);
    if (child)
        serve(&link, out, in, size);
    else
        play(&link, false, out, in, size);
    check(psm2_ep_close(link.ep, PSM2_EP_CLOSE_GRACEFUL, 0));
    check(psm2_finalize());
    return child && (waitpid(child, &status, 0) < 0 || status);
}
