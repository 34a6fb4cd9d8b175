#include "site_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define SPACES " \t\n\v\f\r"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum { MOST_BYTES = 64 * 1024 };

static bool is_blank(const char *text)
{
    return !text[strspn(text, SPACES)];
}

static char *skip_spaces(char *text)
{
    return text + strspn(text, SPACES);
}

/* Cuts the quotes, the comment and the trailing spaces off the value at @text. */
static char *isolate_value(char *text)
{
    char *end = *text == '"' || *text == '\'' ? strchr(text + 1, *text) : NULL;

    if (end && (is_blank(end + 1) || *skip_spaces(end + 1) == '#'))
        text++;
    else
        end = text + strcspn(text, "#");
    while (end > text && strchr(SPACES, end[-1]))
        end--;
    *end = '\0';
    return text;
}

static void add_line(struct site_file *file, unsigned number, char *text)
{
    if (!strncmp(text, BYTE_ORDER_MARK, 3))
        text += 3;
    text = skip_spaces(text);
    if (!*text || *text == '#' || *text == ';')
        return;
    if (!strncasecmp(text, "export", 6) && strspn(text + 6, SPACES))
        text = skip_spaces(text + 6);
    char *end = text + strspn(text, NAME_CHARACTERS), *sign = skip_spaces(end);
    char *value = *sign == '=' ? isolate_value(skip_spaces(sign + 1)) : NULL;

    *end = '\0';
    /* Not toupper(), which leaves an i alone in a Turkish locale. */
    for (char *at = text; *at; at++)
        *at -= *at >= 'a' ? 'a' - 'A' : 0;
    file->lines[file->count++] = (struct site_line){ number, text, value };
}

static bool split_lines(struct site_file *file, size_t size)
{
    unsigned number = 1;

    file->count = 0;
    /* A line that is kept takes a character and a line break, at the least. */
    file->lines = calloc(size / 2 + 1, sizeof(*file->lines));
    for (char *text = file->text, *next; file->lines && *text; text = next) {
        char *end = text + strcspn(text, "\r\n");

        next = end + (strncmp(end, "\r\n", 2) ? *end != '\0' : 2);
        *end = '\0';
        add_line(file, number++, text);
    }
    return file->lines;
}

static const char *refusal_of_text(const char *text, size_t size)
{
    if (size > MOST_BYTES)
        return "it is larger than the limit of 64 KiB";
    if (!strncmp(text, "\xff\xfe", 2) || !strncmp(text, "\xfe\xff", 2))
        return "it is in UTF-16, and must be saved as UTF-8";
    for (size_t i = 0; i < size; i++) {
        if ((unsigned char)text[i] < ' ' && (text[i] < '\t' || text[i] > '\r'))
            return "it holds binary data or UTF-16, and must be text in UTF-8";
    }
    return NULL;
}

/* Reads one byte past the limit at most, and returns the size; -1 on failure. */
static ssize_t read_whole_file(struct site_file *file)
{
    ssize_t size = 0, part;

    file->text = calloc(MOST_BYTES + 2, 1);
    int fd = file->text ? open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY) : -1;

    if (fd < 0)
        return -1;
    while ((part = read(fd, file->text + size, MOST_BYTES + 1 - size)) > 0)
        size += part;
    int cause = errno;

    close(fd);
    errno = cause;
    return part < 0 ? -1 : size;
}

bool site_file_read(struct site_file *file)
{
    const char *named = environment_value(SITE_FILE_VARIABLE);
    struct stat status;

    *file = (struct site_file){ .path = named ? named : SITE_FILE_DEFAULT };
    file->is_absent = !named && lstat(file->path, &status);
    if (file->is_absent)
        return true;
    if (stat(file->path, &status))
        return false;
    if (S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3)) /* /dev/null */
        return true;
    if (!S_ISREG(status.st_mode)) {
        file->refusal = S_ISDIR(status.st_mode)    ? "it is a directory, not a regular file"
                        : S_ISFIFO(status.st_mode) ? "it is a pipe (FIFO), not a regular file"
                                                   : "it is a device or socket, not a regular file";
        return false;
    }
    ssize_t size = read_whole_file(file);

    if (size < 0)
        return false;
    file->refusal = refusal_of_text(file->text, size);
    return !file->refusal && split_lines(file, size);
}

void site_file_free(struct site_file *file)
{
    free(file->lines);
    free(file->text);
}

const struct site_line *site_file_find(const struct site_file *file, const char *name)
{
    for (size_t i = file->count; i--;) {
        if (!strcmp(file->lines[i].name, name))
            return &file->lines[i];
    }
    return NULL;
}

const char *environment_value(const char *name)
{
    const char *value = getenv(name);

    return value && !is_blank(value) ? value : NULL;
}

bool setting_is_given(const char *name, char *value, size_t size)
{
    const char *given = environment_value(name);
    struct site_file file = { 0 };

    if (!given && site_file_read(&file)) {
        const struct site_line *line = site_file_find(&file, name);

        given = line ? line->value : NULL;
    }
    bool is_given = given && *given;

    if (is_given)
        snprintf(value, size, "%s", given);
    site_file_free(&file);
    return is_given;
}
