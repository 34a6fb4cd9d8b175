/* Printing endpoints' reports, as text or as JSON. */
#include "info.h"
#include "inspect.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A record or a field is named by a pointer into its report, and ends at a newline or a tab. */

static bool is_named(const char *text, const char *name, size_t length)
{
    return !strncmp(text, name, length) && strchr(":=\t\n", text[length]);
}

/* The first record of @kind that starts at or after @from, or NULL. */
static const char *find_record(const char *from, const char *kind)
{
    for (const char *end; (end = strchr(from, '\n')); from = end + 1) {
        if (is_named(from, kind, strlen(kind)))
            return from;
    }
    return NULL;
}

#define for_each_record(record, report, kind)                        \
    for (const char *(record) = find_record(report, kind); (record); \
         (record) = find_record(strchr(record, '\n') + 1, kind))

/* The field after @at, which is a record or a field; or NULL. */
static const char *next_field(const char *at)
{
    at += strcspn(at, "\t\n");
    return *at == '\t' ? at + 1 : NULL;
}

static int key_length(const char *field)
{
    return strcspn(field, ":=\t\n");
}

static const char *value_of(const char *field)
{
    const char *sign = field + key_length(field);

    return sign + (*sign == ':' || *sign == '=');
}

static uint64_t number_of(const char *field)
{
    return field ? strtoull(value_of(field), NULL, 10) : 0;
}

static const char *find_field(const char *record, const char *key, size_t length)
{
    const char *field = record ? next_field(record) : NULL;

    while (field && !is_named(field, key, length))
        field = next_field(field);
    return field;
}

/* Text */

struct section {
    const char *kind, *title;
    const char *form; /* {key} is a field, and [...] is left out if its first field is missing */
};

static const struct section sections[] = {
    { "blocked_on", "blocked on",
      "a {operation}: tag {tag}[, selector {selector}], {bytes} bytes[, {moved} moved], with "
      "{peer}" },
    { "receives", "waiting receives",
      "tag {tag}, selector {selector}, up to {bytes} bytes, from {peer}" },
    { "sends", "waiting sends", NULL },
    { "held_sends", "sends held until their receiver has room",
      "tag {tag}, {bytes} bytes, to {peer}" },
    { "buffered_sends", "completed sends that are still buffered here", NULL },
    { "transfers", "large or synchronous messages under way",
      "{operation}: tag {tag}, [{moved} of ]{bytes} bytes moved, with {peer}" },
    { "unexpected", "unexpected messages", "tag {tag}, {bytes} bytes, from {peer}" },
    { "peers", "peers",
      "{name}: {state}, path {path}, awaited={awaited} sends={sends} "
      "buffered_sends={buffered_sends} unexpected={unexpected}[\n      {link}]" },
    { "paths", "paths",
      "{name}: peers={peers} sent={sent} sent_bytes={sent_bytes} received={received} "
      "received_bytes={received_bytes} active_sent={active_sent} "
      "active_sent_bytes={active_sent_bytes}" },
    { "rails", "rails", "{description}" },
};

/* Labels come from the program, and must not drive the terminal. */
static void print_plainly(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        putchar(text[i] >= ' ' && text[i] <= '~' ? text[i] : '?');
}

static const char *field_in_braces(const char *record, const char *brace)
{
    return find_field(record, brace + 1, strcspn(brace + 1, "}"));
}

static void print_form(const char *form, const char *record)
{
    for (; *form; form++) {
        if (*form == '{') {
            const char *field = field_in_braces(record, form);
            const char *value = field ? value_of(field) : "?";

            print_plainly(value, strcspn(value, "\t\n"));
            form += strcspn(form, "}");
        } else if (*form == '[' && !field_in_braces(record, form + strcspn(form, "{"))) {
            form += strcspn(form, "]");
        } else if (*form != '[' && *form != ']') {
            putchar(*form);
        }
    }
    putchar('\n');
}

static void print_section(const char *report, const struct section *section)
{
    const char *count =
        find_field(find_record(report, "counts"), section->kind, strlen(section->kind));
    uint64_t shown = 0;

    if (count)
        printf("  %s: %" PRIu64 "\n", section->title, number_of(count));
    else if (find_record(report, section->kind))
        printf("  %s:\n", section->title);
    if (!section->form)
        return;
    for_each_record(record, report, section->kind) {
        fputs("    ", stdout);
        print_form(section->form, record);
        shown++;
    }
    if (shown && number_of(count) > shown)
        printf("    and %" PRIu64 " more\n", number_of(count) - shown);
}

static void print_counters(const char *record)
{
    fputs("  network counters that are not 0:", stdout);
    for (const char *field = record; (field = next_field(field));) {
        if (number_of(field)) {
            putchar(' ');
            print_plainly(field, key_length(field));
            printf("=%" PRIu64, number_of(field));
        }
    }
    putchar('\n');
}

void show_text(pid_t pid, char *const *reports, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        printf("%sprocess %d, endpoint %u of %u: ", i ? "\n" : "", (int)pid, i + 1, count);
        print_form("[rank {rank} at ]{address}, anypsm {version}",
                   find_record(reports[i], "endpoint"));
        for (size_t section = 0; section < ARRAY_SIZE(sections); section++)
            print_section(reports[i], &sections[section]);
        for_each_record(record, reports[i], "counters")
            print_counters(record);
    }
}

/* JSON */

/* Returns whether there were any. */
static bool print_members(const char *record)
{
    bool any = false;

    for (const char *field = record; field && (field = next_field(field)); any = true) {
        fputs(any ? ", " : "", stdout);
        write_json_string(field, key_length(field));
        fputs(": ", stdout);
        if (field[key_length(field)] == ':')
            printf("%" PRIu64, number_of(field));
        else
            write_json_string(value_of(field), strcspn(value_of(field), "\t\n"));
    }
    return any;
}

static void print_object(const char *before, const char *record)
{
    printf("%s{", before);
    print_members(record);
    putchar('}');
}

static void print_array(const char *report, const char *kind)
{
    unsigned printed = 0;

    printf(",\n  \"%s\": [", kind);
    for_each_record(record, report, kind)
        print_object(printed++ ? ",\n   " : "\n   ", record);
    putchar(']');
}

void show_json(pid_t pid, char *const *reports, unsigned count)
{
    printf("{\"pid\": %d, \"endpoints\": [", (int)pid);
    for (unsigned i = 0; i < count; i++) {
        fputs(i ? ",\n {" : "\n {", stdout);
        if (print_members(find_record(reports[i], "endpoint")))
            putchar(',');
        print_object("\n  \"counts\": ", find_record(reports[i], "counts"));
        for (size_t section = 0; section < ARRAY_SIZE(sections); section++) {
            if (sections[section].form)
                print_array(reports[i], sections[section].kind);
        }
        print_object(",\n  \"counters\": ", find_record(reports[i], "counters"));
        putchar('}');
    }
    puts("]}");
}
