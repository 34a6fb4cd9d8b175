/* Lists, pools, maps and ids. */
#include "support/unit.h"

#include "base/ids.h"
#include "base/list.h"
#include "base/map.h"
#include "base/pool.h"

#include <string.h>

enum { OBJECTS = 600, STEPS = 40000 };

struct letter {
    char name;
    struct list link;
};

static struct letter letters[8];

static struct list *link_of(char name)
{
    letters[name - 'a'].name = name;
    return &letters[name - 'a'].link;
}

static void make_list(struct list *head, const char *names)
{
    list_init(head);
    for (; *names; names++)
        list_append(head, link_of(*names));
}

static void assert_list(struct list *head, const char *names)
{
    assert_int_equal(list_is_empty(head), !*names);
    list_for_each(at, head) {
        assert_int_equal(container_of(at, struct letter, link)->name, *names++);
        assert_ptr_equal(at->prev->next, at);
    }
    assert_ptr_equal(head->prev->next, head);
    assert_string_equal(names, "");
}

static void list__inserts_and_removes_anywhere(void **state)
{
    struct list head;

    (void)state;
    make_list(&head, "abc");
    list_append(link_of('b'), link_of('d'));
    assert_list(&head, "adbc");
    list_move(&head, link_of('a'));
    assert_list(&head, "dbca");
    assert_ptr_equal(list_pop(&head), link_of('d'));
    list_detach(link_of('c'));
    list_detach(link_of('c'));
    assert_true(list_is_empty(link_of('c')));
    assert_list(&head, "ba");
    list_for_each_safe(at, &head)
        list_detach(at);
    assert_list(&head, "");
}

static void list__splices_lists_that_may_be_empty(void **state)
{
    static const char *const cases[][3] = {
        { "ab", "cd", "abcd" }, { "", "cd", "cd" }, { "ab", "", "ab" }, { "", "", "" }
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct list to, from;

        make_list(&to, cases[i][0]);
        make_list(&from, cases[i][1]);
        list_splice(&to, &from);
        assert_list(&to, cases[i][2]);
        assert_list(&from, "");
    }
}

static void assert_filled(const uint8_t *bytes, size_t length, uint8_t value)
{
    size_t same = 0;

    while (same < length && bytes[same] == value)
        same++;
    assert_int_equal(same, length);
}

static void pool__gives_zeroed_aligned_separate_objects(void **state)
{
    static const size_t sizes[] = { 9, 64, 104, 256, 20000 };

    (void)state;
    for (size_t s = 0; s < ARRAY_SIZE(sizes); s++) {
        size_t size = sizes[s], word = sizeof(void *);
        uint8_t *objects[OBJECTS];
        struct pool pool;

        pool_init(&pool, size);
        for (unsigned i = 0; i < OBJECTS; i++) {
            objects[i] = pool_get(&pool);
            assert_int_equal((uintptr_t)objects[i] % (size % CACHE_LINE ? word : CACHE_LINE), 0);
            assert_filled(objects[i] + word, size - word, 0);
            memset(objects[i], (uint8_t)(i | 1), size);
        }
        assert_int_equal(pool_count_used(&pool), OBJECTS);
        for (unsigned i = 0; i < OBJECTS; i++) {
            assert_filled(objects[i], size, (uint8_t)(i | 1));
            pool_put(&pool, objects[i]);
        }
        assert_int_equal(pool_count_used(&pool), 0);
        pool_fini(&pool);
    }
}

static void pool__without_memory_still_reuses(void **state)
{
    struct pool pool;
    uint64_t *first;

    (void)state;
    pool_init(&pool, 2 * sizeof(*first));
    first = pool_get(&pool);
    first[1] = 77;
    memory_refuse(0, 1);
    while (pool_get(&pool))
        continue;
    assert_int_equal(memory_restore(), 1);
    pool_put(&pool, first);
    assert_ptr_equal(pool_get(&pool), first);
    assert_int_equal(first[1], 77);
    pool_fini(&pool);
}

static void pool__poisons_what_is_free(void **state)
{
    (void)state;
#if HAS_ADDRESS_SANITIZER
    struct pool pool;

    pool_init(&pool, CACHE_LINE);
    char *object = pool_get(&pool);

    assert_null(__asan_region_is_poisoned(object, CACHE_LINE));
    pool_put(&pool, object);
    assert_true(__asan_address_is_poisoned(object));
    assert_true(__asan_address_is_poisoned(object + CACHE_LINE - 1));
    pool_fini(&pool);
#else
    skip();
#endif
}

static void map__agrees_with_an_array(void **state)
{
    uint64_t keys[OBJECTS], random = 1;
    bool present[OBJECTS] = { false };
    struct map map = { 0 };
    unsigned count = 0, refusals = 0;

    (void)state;
    for (unsigned i = 0; i < OBJECTS; i++)
        keys[i] = (uint64_t)i << i % 2 * 50;
    for (unsigned step = 0; step < STEPS; step++) {
        unsigned i = random_below(&random, MIN(OBJECTS, 8 + step / 16));

        assert_ptr_equal(map_find(&map, keys[i]), present[i] ? &keys[i] : NULL);
        count -= present[i];
        if (present[i]) {
            map_remove(&map, &keys[i]);
            present[i] = false;
        } else {
            memory_refuse(0, step % 4 != 3);
            present[i] = map_add(&map, &keys[i]);
            assert_int_equal(memory_restore(), !present[i]);
            refusals += !present[i];
        }
        count += present[i];
        assert_int_equal(map.count, count);
    }
    assert_true(refusals > 0);
    map_fini(&map);
    assert_null(map_find(&map, keys[0]));
}

static void ids__name_live_objects_only(void **state)
{
    uint32_t live[OBJECTS] = { 0 }, stale[OBJECTS] = { 0 };
    struct ids ids = { 0 };
    uint64_t random = 2;
    unsigned refusals = 0;

    (void)state;
    for (unsigned step = 0; step < STEPS; step++) {
        unsigned i = random_below(&random, MIN(OBJECTS, 8 + step / 16));

        assert_ptr_equal(ids_find(&ids, live[i]), live[i] ? &live[i] : NULL);
        assert_null(ids_find(&ids, stale[i]));
        if (live[i]) {
            stale[i] = live[i];
            ids_release(&ids, &live[i]);
            assert_int_equal(live[i], 0);
            continue;
        }
        memory_refuse(0, step % 4 != 3);
        bool assigned = ids_assign(&ids, &live[i]);

        assert_int_equal(memory_restore(), !assigned);
        assert_int_equal(live[i] != 0, assigned);
        refusals += !assigned;
    }
    assert_true(refusals > 0);
    for (unsigned i = 0; i < OBJECTS; i++)
        ids_release(&ids, &live[i]);
    assert_int_equal(ids.count, 0);
    ids_fini(&ids);
}

static void serial_before__holds_across_the_wrap(void **state)
{
    (void)state;
    assert_true(serial_before(UINT32_MAX, 0));
    assert_false(serial_before(0, UINT32_MAX));
    assert_false(serial_before(5, 5));
    assert_true(serial_before(5, 5U + INT32_MAX));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(list__inserts_and_removes_anywhere),
        cmocka_unit_test(list__splices_lists_that_may_be_empty),
        cmocka_unit_test(pool__gives_zeroed_aligned_separate_objects),
        cmocka_unit_test(pool__without_memory_still_reuses),
        cmocka_unit_test(pool__poisons_what_is_free),
        cmocka_unit_test(map__agrees_with_an_array),
        cmocka_unit_test(ids__name_live_objects_only),
        cmocka_unit_test(serial_before__holds_across_the_wrap),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
