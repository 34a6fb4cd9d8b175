/* The biased lock under real threads, with and without membarrier(2). */
#include "support/unit.h"

#include "base/lock.h"

#include <errno.h>
#include <sched.h>

enum { GUESTS = 3, GUEST_ROUNDS = 300 };

long __real_syscall(long number, ...), __wrap_syscall(long number, long command);

static _Atomic bool membarrier_is_refused;

/* The lock makes no other system call this way. */
long __wrap_syscall(long number, long command)
{
    if (!atomic_load(&membarrier_is_refused))
        return __real_syscall(number, command, 0, 0);
    errno = EPERM;
    return -1;
}

struct room {
    struct lock lock;
    void (*guest_entry)(struct lock *lock);
    _Atomic unsigned guests_left, faults;
    _Atomic uint64_t entries;
    volatile uint64_t count; /* guarded by the lock alone */
};

static void acquire(struct lock *lock)
{
    lock_acquire(lock);
}

/* Adds to the count slowly, leaving a nested hold halfway, so that any overlap loses an update. */
static void pass_through(struct room *room, void (*enter)(struct lock *lock), unsigned round)
{
    room->faults += lock_is_held_by_me(&room->lock);
    enter(&room->lock);
    uint64_t count = room->count;

    if (round % 2)
        lock_acquire(&room->lock);
    else
        lock_visit(&room->lock);
    lock_release(&room->lock);
    if (round % 64 == 0)
        sched_yield();
    room->faults += !lock_is_held_by_me(&room->lock);
    room->count = count + 1;
    lock_release(&room->lock);
    room->entries++;
}

static void *be_guest(void *argument)
{
    struct room *room = argument;

    for (unsigned round = 0; round < GUEST_ROUNDS; round++)
        pass_through(room, room->guest_entry, round);
    room->guests_left--;
    return NULL;
}

/* This thread keeps entering by @host_entry for as long as any guest does. */
static void contend(struct room *room, void (*host_entry)(struct lock *lock),
                    void (*guest_entry)(struct lock *lock))
{
    pthread_t guests[GUESTS];

    room->guest_entry = guest_entry;
    room->guests_left = GUESTS;
    pass_through(room, host_entry, 0);
    for (unsigned i = 0; i < GUESTS; i++)
        assert_int_equal(pthread_create(&guests[i], NULL, be_guest, room), 0);
    for (unsigned round = 1; room->guests_left; round++)
        pass_through(room, host_entry, round);
    for (unsigned i = 0; i < GUESTS; i++)
        pthread_join(guests[i], NULL);
    assert_int_equal(room->faults, 0);
    assert_int_equal(room->count, room->entries);
}

static bool has_fast_entry(struct lock *lock)
{
    bool entered = lock_enter_as_owner(lock);

    if (entered)
        lock_release(lock);
    return entered;
}

static int open_room(void **state)
{
    static struct room room;

    membarrier_is_refused = false;
    room = (struct room){ .count = 0 };
    lock_init(&room.lock);
    *state = &room;
    return 0;
}

static int close_room(void **state)
{
    lock_fini(&((struct room *)*state)->lock);
    return 0;
}

static void lock__visitors_leave_the_owner_its_bias(void **state)
{
    struct room *room = *state;
    bool can_be_biased = !room->lock.shared;

    contend(room, acquire, lock_visit);
    assert_int_equal(has_fast_entry(&room->lock), can_be_biased);
}

static void lock__visitors_never_become_the_owner(void **state)
{
    struct room *room = *state;
    bool can_be_biased = !room->lock.shared;

    contend(room, lock_visit, lock_visit);
    assert_false(has_fast_entry(&room->lock));
    pass_through(room, acquire, 0);
    assert_int_equal(has_fast_entry(&room->lock), can_be_biased);
}

static void lock__a_second_user_makes_it_a_mutex(void **state)
{
    struct room *room = *state;

    contend(room, acquire, acquire);
    assert_false(has_fast_entry(&room->lock));
    contend(room, acquire, lock_visit);
    assert_false(has_fast_entry(&room->lock));
}

static void lock__gets_an_owner_while_it_is_visited(void **state)
{
    contend(*state, lock_visit, acquire);
}

static void lock__without_membarrier_is_a_mutex(void **state)
{
    struct room *room = *state;

    lock_fini(&room->lock);
    membarrier_is_refused = true;
    lock_init(&room->lock);
    contend(room, acquire, lock_visit);
    assert_false(has_fast_entry(&room->lock));
}

static void lock__survives_losing_membarrier(void **state)
{
    membarrier_is_refused = true;
    contend(*state, acquire, lock_visit);
    contend(*state, acquire, acquire);
}

#define lock_test(name) cmocka_unit_test_setup_teardown(name, open_room, close_room)

int main(void)
{
    const struct CMUnitTest tests[] = {
        lock_test(lock__visitors_leave_the_owner_its_bias),
        lock_test(lock__visitors_never_become_the_owner),
        lock_test(lock__a_second_user_makes_it_a_mutex),
        lock_test(lock__gets_an_owner_while_it_is_visited),
        lock_test(lock__without_membarrier_is_a_mutex),
        lock_test(lock__survives_losing_membarrier),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
