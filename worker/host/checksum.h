#pragma once

#include "proto/util/error.h"

enum {
    CHECKSUM_TEXT_SIZE = 65
};

/* The file's SHA-256, in hexadecimal. */
int checksum_file(const char *path, char text[CHECKSUM_TEXT_SIZE], struct error *err);
