/* The settings and versions in which two runs differ. */
#pragma once

#include "proto/report/compare_steps.h"

struct setting_change {
    char *name;
    struct strings before, after; /* several values where hosts or steps differ */
    struct strings hosts;         /* on which it changed; empty for all */
};

struct setting_changes {
    struct setting_change *at;
    size_t count;
};

struct setting_changes setting_changes_find(const struct compared_run *before,
                                            const struct compared_run *after,
                                            const struct step_matching *matching);
void setting_changes_free(struct setting_changes *changes);
/* Appends "570.1, then 580.2 on gpu[01-02]". */
void setting_change_describe(struct buf *out, const struct setting_change *change);
cJSON *setting_changes_to_json(const struct setting_changes *changes);
