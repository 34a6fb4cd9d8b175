#include "info.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static bool as_json;
static unsigned sections, items;

const char *text_of(const char *format, ...)
{
    static char texts[8][PSM2_ERRSTRING_MAXLEN];
    static unsigned next;
    char *text = texts[next++ % ARRAY_SIZE(texts)];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(texts[0]), format, args);
    va_end(args);
    return text;
}

void write_json_string(const char *text, size_t length)
{
    putchar('"');
    for (const unsigned char *at = (const unsigned char *)text; length--; at++)
        printf(*at < ' ' || *at > '~' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    putchar('"');
}

void write_begin(bool json)
{
    as_json = json;
    printf(json ? "{\"version\": \"%s\", \"api\": \"%d.%d\"" : "anypsm %s, PSM2 API %d.%d\n",
           VERSION, PSM2_VERNO_MAJOR, PSM2_VERNO_MINOR);
}

static void end_section(void)
{
    if (sections)
        fputs(as_json ? "]" : items ? "" : "  none\n", stdout);
}

void write_section(const char *name)
{
    end_section();
    printf(as_json ? ",\n \"%s\": [" : "\n%s:\n", name);
    sections++;
    items = 0;
}

void write_item(const char *keys, ...)
{
    va_list texts;

    fputs(!as_json ? " " : items ? ",\n  {" : "\n  {", stdout);
    va_start(texts, keys);
    for (bool first = true; *keys; first = false) {
        int length = (int)strcspn(keys, " ");
        const char *text = va_arg(texts, const char *);

        if (as_json) {
            printf("%s\"%.*s\": ", first ? "" : ", ", length, keys);
            write_json_string(text, strlen(text));
        } else {
            printf(" %-*s", !keys[length] ? 0 : first ? 27 : 15, text);
        }
        keys += length + (keys[length] == ' ');
    }
    va_end(texts);
    putchar(as_json ? '}' : '\n');
    items++;
}

void write_end(void)
{
    end_section();
    if (as_json)
        puts("}");
}
