/* Arbitrary bytes inside control messages. */
#pragma once

#include "proto/util/buf.h"

/* The caller frees it. */
char *base64_encode(const void *bytes, size_t length);
/* Appends the bytes, or returns false. */
bool base64_decode(const char *text, struct buf *out);
