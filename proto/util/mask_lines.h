/* Finds the values to hide in what programs print, where one may run over several lines. */
#pragma once

#include "proto/util/map.h"
#include "proto/util/mask_words.h"

/* `unfinished` carries such values from one call to the next. The text is of whole lines. */
void marks_scan_output(struct marks *marks, size_t length, struct map *unfinished);
void marks_forget_unfinished(struct map *unfinished);
