/* Guesses from its look alone whether text was written by a person or generated as a secret. */
#pragma once

#include "proto/util/base.h"

/* Of the word such as "Permission" or "read-only" that starts here. 0 if there is none. */
size_t looks_plain_length(const char *at, const char *end);
/* Whether it has letters and digits in a row that make no word, number or numbered name. */
bool looks_generated(const char *at, const char *end);
/* Whether at least `fewest` of its words, and half of them, are plain, and none is generated. */
bool looks_like_prose(const char *at, const char *end, int fewest);
/* Whether it is a single digit or empty, and so no secret under any name. */
bool looks_trivial(const char *at, const char *end);
