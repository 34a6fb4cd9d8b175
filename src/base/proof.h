/* Shows that the author of some bytes holds a 16-byte key, without giving the key away. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t proof_of(const uint8_t key[16], const void *bytes, size_t length);
