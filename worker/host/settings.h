/* The NCCL variables that take effect in this process. Their values are the real ones, which only
 * the two functions that take a mask make fit to leave the host. */
#pragma once

#include "proto/util/json.h"
#include "proto/util/mask.h"

struct nccl_settings {
    cJSON *values;   /* an object of strings */
    cJSON *origins;  /* the file of each that came from one */
    cJSON *faults;   /* an array of the files' lines that do not do what they seem to */
    bool overflowed; /* there were too many to keep, which is among the faults */
};

/* Call it before a backend is loaded, which sets variables of its own. */
struct nccl_settings settings_from_environment(void);
/* Adds what that version of NCCL takes from its files. 0 stands for an unknown one. */
void settings_add_files(struct nccl_settings *settings, int version_code);
void settings_free(struct nccl_settings *settings);
/* The values from both sources, for an unknown version. */
NEVER_NULL cJSON *settings_collect(void);
/* Copies the files' settings whose names start with `prefix` into the environment, as NCCL would
 * later. */
void settings_export(const char *prefix);

/* Copies of `values` and of `faults` as they may be recorded: masked, and printable. */
NEVER_NULL cJSON *settings_mask_values(const cJSON *values, struct mask *mask);
NEVER_NULL cJSON *settings_mask_faults(const cJSON *faults, struct mask *mask);
