/* Directed links, and the tasks whose flows share them. */
#pragma once

#include "proto/util/base.h"

struct flow_link {
    double capacity;
    /* While it is being shared out: what is left, for how many flows, and the least that any of
     * those can get on its whole path. */
    double left, flows, least;
};

struct flow_crossing {
    int link, flows;
};

struct flow_task {
    size_t first, end; /* its crossings */
    double pace;       /* of each of its flows; 0 if it has none */
};

/* Zeroed is empty. */
struct flows {
    struct flow_link *links;
    struct flow_task *tasks;
    struct flow_crossing *crossings;
    size_t link_count, task_count, crossing_count, crossing_room;
};

/* Returns the index of the first. */
int flows_add_links(struct flows *flows, int count, double capacity);
void flows_add_task(struct flows *flows);
/* Puts `count` flows of the latest task on the link. */
void flows_cross(struct flows *flows, int link, int count);
/* Sets every task's pace. */
void flows_share(struct flows *flows);
/* Keeps the links. */
void flows_clear_tasks(struct flows *flows);
void flows_free(struct flows *flows);
