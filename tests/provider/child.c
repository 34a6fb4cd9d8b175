#include "child.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t child;
static int line = -1;

static void say(const void *bytes, size_t length)
{
    EQUAL(send(line, bytes, length, MSG_NOSIGNAL), length);
}

static void listen_for(void *bytes, size_t length)
{
    EQUAL(poll(&(struct pollfd){ line, POLLIN, 0 }, 1, DEADLINE_MS), 1);
    EQUAL(recv(line, bytes, length, 0), length);
}

void tell(uint64_t number)
{
    say(&number, sizeof(number));
}

uint64_t hear(void)
{
    uint64_t number = 0;

    listen_for(&number, sizeof(number));
    return number;
}

static struct node *meet(void)
{
    struct node *node = node_open((struct wishes){ 0 });
    struct name name = name_of(node->ep);

    say(&name, sizeof(name));
    listen_for(&name, sizeof(name));
    node->peer = node_insert(node, name);
    return node;
}

struct node *child_start(void (*role)(struct node *node))
{
    int ends[2];

    OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
    fflush(NULL);
    child = fork();
    assert_true(child >= 0);
    line = ends[!child];
    close(ends[!!child]);
    if (child)
        return meet();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("CMOCKA_TEST_ABORT", "1", true); /* or a failure would go on to the next case */
    role(meet());
    exit(0);
}

static int await_child(int options)
{
    int status = 0;

    EQUAL(waitpid(child, &status, options), child);
    if (WIFEXITED(status) || WIFSIGNALED(status))
        child = 0;
    return status;
}

void child_stop(void)
{
    OK(kill(child, SIGSTOP));
    int status = await_child(WUNTRACED);

    assert_true(WIFSTOPPED(status));
}

void child_resume(void)
{
    OK(kill(child, SIGCONT));
}

void child_kill(void)
{
    OK(kill(child, SIGKILL));
    await_child(0);
}

void child_expect_exit(void)
{
    OK(await_child(0));
}

void child_end(void)
{
    if (child > 0)
        child_kill();
    if (line >= 0)
        close(line);
    line = -1;
}
