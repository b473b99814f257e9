/* The variables that a wrapper gives its command. */
#pragma once

#include "proto/board/handover.h"
#include "proto/util/base.h"

/* What the user asked NCCL to print, where its log now goes to the wrapper. */
enum asked_level {
    ASKED_NOTHING,
    ASKED_VERSION,
    ASKED_WARNINGS,
    ASKED_ALL,
};

/* Any of the texts may be NULL. */
struct job_environment {
    char *notice;      /* why the plug-in will not be loaded */
    char *log_pattern; /* where NCCL logs for each process, as in NCCL_DEBUG_FILE */
    char *log_folder;  /* if that is a folder made here, which the caller removes */
    enum asked_level asked;
};

/* Sets them in this process. */
struct job_environment job_environment_set(const char *socket);
void job_environment_free(struct job_environment *environment);
/* `level` is a value of NCCL_DEBUG, or NULL. */
enum asked_level job_environment_level(const char *level);
