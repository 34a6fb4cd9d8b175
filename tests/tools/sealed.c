/* Usage: tools-sealed talk | wait | pair FILE FILE | leave LIBCRYPTO
 *
 *   talk   sends a known text in messages of many sizes under a known tag
 *   wait   does that, says "ready", and waits for its input to end
 *   pair   connects two endpoints that have these key files; an empty name is none
 *   leave  uses that libcrypto itself first, and exits just after sending to a child that is slow
 */
#include "sides.h"

#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TEXT "A known message!"
#define TAG 0x676174206e776f6e /* "nown tag" */

enum { LOAD_STRINGS = 2 }; /* with no option, libcrypto does not start */
enum { LARGEST = 1 << 20, PARTING_BYTES = 60000, PARTING_MESSAGES = 10 };

static char sent[LARGEST], received[LARGEST];

static void receive(const struct side *side, psm2_mq_req_t *request, uint32_t length)
{
    memset(received, 0, length);
    check(psm2_mq_irecv(side->mq, TAG, ~0ULL, 0, received, length, NULL, request));
}

static void await(psm2_mq_req_t *request, uint32_t length)
{
    check(psm2_mq_wait(request, NULL));
    if (memcmp(sent, received, length) != 0)
        errx(1, "wrong data");
}

static void talk(void)
{
    open_sides(NULL);
    for (uint32_t length = 8; length <= LARGEST; length *= 2) {
        psm2_mq_req_t request;

        receive(&sides[1], &request, length);
        check(psm2_mq_send(sides[0].mq, sides[0].other, 0, TAG, sent, length));
        await(&request, length);
    }
}

static void open_side(struct side *side)
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;

    check(psm2_init(&major, &minor));
    check(psm2_ep_open((psm2_uuid_t){ 1 }, NULL, &side->ep, &side->epid));
    check(psm2_mq_init(side->ep, 0, NULL, 0, &side->mq));
}

static void connect_to(struct side *side, psm2_epid_t other)
{
    psm2_error_t error;

    check(psm2_ep_connect(side->ep, 1, &other, NULL, &error, &side->other, 0));
}

static void pair(char **files)
{
    for (int i = 0; i < 2; i++) {
        setenv("PSM2_KEY_FILE", files[i], 1);
        open_side(&sides[i]);
    }
    connect_to(&sides[0], sides[1].epid);
}

static void receive_parting_messages(int to_parent)
{
    open_side(&sides[1]);
    if (write(to_parent, &sides[1].epid, sizeof(psm2_epid_t)) < 0)
        err(1, "write");
    alarm(90);
    for (int i = 0; i < PARTING_MESSAGES; i++) {
        psm2_mq_req_t request;

        receive(&sides[1], &request, PARTING_BYTES);
        await(&request, PARTING_BYTES);
    }
    puts("all arrived");
}

/* The sends complete at once, and most of their packets, and a change of keys, are left for exit.
 */
static void leave(const char *libcrypto)
{
    void *library = dlopen(libcrypto, RTLD_NOW | RTLD_GLOBAL);
    int (*start)(uint64_t, void *) =
        library ? (int (*)(uint64_t, void *))dlsym(library, "OPENSSL_init_crypto") : NULL;
    psm2_epid_t child;
    int ends[2];

    if (!start || !start(LOAD_STRINGS, NULL) || pipe(ends))
        errx(1, "cannot start %s", libcrypto);
    if (!fork()) {
        receive_parting_messages(ends[1]);
        return;
    }
    close(ends[1]);
    if (read(ends[0], &child, sizeof(child)) != sizeof(child))
        errx(1, "the child has no endpoint");
    open_side(&sides[0]);
    connect_to(&sides[0], child);
    for (int i = 0; i < PARTING_MESSAGES; i++)
        check(psm2_mq_send(sides[0].mq, sides[0].other, 0, TAG, sent, PARTING_BYTES));
}

int main(int argc, char **argv)
{
    for (size_t i = 0; i < sizeof(sent); i++)
        sent[i] = TEXT[i % strlen(TEXT)];
    if (argc == 4)
        pair(argv + 2);
    else if (argc == 3)
        leave(argv[2]);
    else
        talk();
    if (argc == 2 && !strcmp(argv[1], "wait")) {
        puts("ready");
        fflush(stdout);
        while (getchar() != EOF)
            continue;
    }
    return argc != 3 && psm2_finalize();
}
