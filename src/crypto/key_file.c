#include "crypto/key_file.h"

#include "base/platform.h"
#include "base/settings.h"
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAMED "PSM2_KEY_FILE=%.200s "
#define MAKE_ONE "(umask 077; openssl rand -hex 32 >FILE)"

enum { DIGITS = 2 * SECRET_BYTES };

static bool is_space(char letter)
{
    return letter == ' ' || (letter >= '\t' && letter <= '\r');
}

static int digit_value(char letter)
{
    if (letter >= '0' && letter <= '9')
        return letter - '0';
    letter |= 'a' - 'A';
    return letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : -1;
}

/* Byte by byte, so that no wide register is left with the secret in it. */
static bool parse_secret(const volatile char *text, size_t length, volatile uint8_t *secret)
{
    while (length && is_space(text[length - 1]))
        length--;
    for (; length && is_space(*text); text++)
        length--;
    if (length != DIGITS)
        return false;
    for (unsigned i = 0; i < DIGITS; i += 2) {
        int high = digit_value(text[i]), low = digit_value(text[i + 1]);

        if (high < 0 || low < 0)
            return false;
        secret[i / 2] = high << 4 | low;
    }
    return true;
}

static enum status fail_to_read(const char *path, struct failure *why)
{
    char meaning[128];

    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
        return fail_errno(why, STATUS_INVALID, NAMED "cannot be read", path);
    if (setting_is_a_secret(path))
        return fail(why, STATUS_INVALID,
                    "PSM2_KEY_FILE must name a file, and not hold the secret itself: make a new "
                    "one with " MAKE_ONE);
    return fail(why, STATUS_INVALID,
                NAMED "cannot be read on this host (%s): copy the job's key file to that path on "
                      "every host, with mode 600, or name one in a folder that they all share",
                path, errno_text(errno, meaning, sizeof(meaning)));
}

static enum status read_secret(int fd, const char *path, struct key_file *file, struct failure *why)
{
    struct stat facts;
    size_t length = 0;
    ssize_t got;

    if (fstat(fd, &facts))
        return fail_to_read(path, why);
    if (!S_ISREG(facts.st_mode))
        return fail(why, STATUS_INVALID, NAMED "is not a regular file: make one with " MAKE_ONE,
                    path);
    if (facts.st_mode & (S_IRWXG | S_IRWXO))
        return fail(why, STATUS_INVALID,
                    NAMED "is open to other users (mode %03o): run chmod 600 on it, and replace "
                          "the secret if they may have read it",
                    path, (unsigned)(facts.st_mode & 0777));
    while ((got = read(fd, file->text + length, sizeof(file->text) - length))) {
        if (got < 0 && errno != EINTR)
            return fail_to_read(path, why);
        length += MAX(got, 0);
    }
    if (length == sizeof(file->text) || !parse_secret(file->text, length, file->secret))
        return fail(why, STATUS_INVALID,
                    NAMED "must hold %d hexadecimal digits and nothing else: make it with " MAKE_ONE
                          ", and give every host the same",
                    path, DIGITS);
    return STATUS_OK;
}

enum status key_file_read(const char *path, struct key_file *file, struct failure *why)
{
    int fd = fd_adopt(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
    enum status error = fd < 0 ? fail_to_read(path, why) : read_secret(fd, path, file, why);

    fd_close(fd);
    return error;
}
