/* Reading the file that PSM2_KEY_FILE names. */
#pragma once

#include "crypto/keyring.h"

/* The text and the secret are copied nowhere else, so the caller decides where they may be seen. */
struct key_file {
    uint8_t secret[SECRET_BYTES];
    char text[2 * KIB];
};

/* @why gets the cure, and never a byte of the file. */
enum status key_file_read(const char *path, struct key_file *file, struct failure *why);
