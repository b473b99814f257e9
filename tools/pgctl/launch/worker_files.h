/* This machine's pgworker, and the files that a copy of it needs on another host. */
#pragma once

#include "proto/util/text.h"

/* Zeroed is empty. Names are relative to the copy's folder, where the program is bin/pgworker. */
struct worker_files {
    struct strings paths, names;
    struct strings link_targets, link_names;
};

/* Leaves it empty if there is no pgworker here. */
void worker_files_list(struct worker_files *files);
void worker_files_free(struct worker_files *files);
