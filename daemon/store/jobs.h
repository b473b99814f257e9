/* Which keys of a PyTorch key space belong to a job, and go when it does. In other spaces these
 * calls do nothing. */
#pragma once

#include "daemon/store/space.h"

/* Before a request on `key` runs: may make the client part of a job, and end that job's past. */
void jobs_see_request(struct space_client *client, struct slice key, bool writes);
/* Just before the client writes to the entry. */
void jobs_see_write(struct space_client *client, struct key_entry *entry);
/* The same for an operator: a key that is set to free a stuck job must not outlive it. */
void jobs_see_outside_write(struct space *space, struct key_entry *entry);
void jobs_see_departure(struct space_client *client, int64_t now);
bool jobs_will_remove(const struct space *space, const struct key_entry *entry);
/* The part that the job's keys have in common. */
struct slice job_name(const struct torch_job *job);
