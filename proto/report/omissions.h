/* The figures of a very long sweep are bounded, although its rows are not. */
#pragma once

#include "proto/model/result.h"

/* Appends a sentence for each table that lacks some of its figures. */
void omissions_list(const struct result *result, struct strings *sentences);
