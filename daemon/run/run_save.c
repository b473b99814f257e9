#include "daemon/run/run_save.h"

#include <stdlib.h>

#include "proto/util/mask.h"

void run_save(struct run *run, struct run_record *record)
{
    const struct storage *storage = &run->env->storage;
    record->name = run->name;
    record->pool = run->submission.pool;
    record->token = run->submission.token;
    record->started = run->started;
    storage->save_run(storage->arg, record);
}

bool run_provide_mask_key(struct run *run)
{
    const struct scheduler_io *io = &run->env->io;
    if (strlen(json_text(run->submission.request, "mask_key", "")) == MASK_KEY_TEXT_SIZE - 1)
        return false;
    struct buf key = {0};
    while (key.length < MASK_KEY_TEXT_SIZE - 1)
        buf_printf(&key, "%08x", io->random(io->arg));
    json_set(run->submission.request, "mask_key", cJSON_CreateString(key.data));
    buf_free(&key);
    return true;
}

/* Printing a large request would take longer than all else that is done with it, so its own text is
 * kept, behind the key: of two fields of one name, the first counts. */
void run_save_request(struct run *run, const char *text, size_t length, const char *summary)
{
    const char *fields = (const char *)memchr(text, '{', length) + 1;
    struct buf request = {0};
    buf_puts(&request, "{\"mask_key\":");
    json_print(&request, json_get(run->submission.request, "mask_key"));
    buf_puts(&request, ",");
    buf_append(&request, fields, (size_t)(text + length - fields));
    run_save(run, &(struct run_record){.request = buf_text(&request), .summary = summary});
    buf_free(&request);
}

void run_save_members(struct run *run)
{
    char *members = message_to_text(members_to_json(run->members));
    run_save(run, &(struct run_record){.members = members});
    free(members);
}

void run_save_parts(const struct run *run)
{
    const struct storage *storage = &run->env->storage;
    const struct members *members = run->members;
    for (const struct member *member = members->at; member < members->at + members->count;
         member++) {
        storage->add_part(storage->arg, run->name, member->worker->host, NULL);
        for (int rank = member->first_rank; member_has_rank(member, rank); rank++) {
            const char *uuid = members->cluster.ranks[rank].endpoint.uuid;
            if (uuid)
                storage->add_part(storage->arg, run->name, member->worker->host, uuid);
        }
    }
    for (size_t i = 0; i < members->untested.count; i++)
        storage->add_part(storage->arg, run->name, members->untested.at[i], NULL);
}
