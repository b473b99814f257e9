#include "daemon/analysis/majority.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    ANSWERS_DESCRIBED = 6
};

void vote_add(struct vote *vote, int rank, const char *text)
{
    if (!text)
        return;
    struct answer *answer = map_get_text(&vote->answers, text);
    if (!answer) {
        answer = xcalloc(1, sizeof *answer);
        answer->text = xstrdup(text);
        map_put_text(&vote->answers, text, answer);
    }
    ranks_add(&answer->ranks, rank);
}

void vote_column(struct vote *vote, const struct cluster *cluster, cJSON *const *rows,
                 const char *column)
{
    for (int rank = 0; rank < (int)cluster->size; rank++) {
        char number[32];
        const cJSON *value = json_get(rows[rank], column);
        if (cJSON_IsNumber(value))
            snprintf(number, sizeof number, "%g", value->valuedouble);
        vote_add(vote, rank, cJSON_IsNumber(value) ? number : cJSON_GetStringValue(value));
    }
}

const struct answer *vote_close(struct vote *vote, const struct cluster *cluster)
{
    const struct answer *largest = NULL;
    size_t most = 0;
    MAP_FOREACH(entry, &vote->answers) {
        struct answer *answer = map_value(entry);
        answer->hosts = cluster_count_hosts(cluster, &answer->ranks);
        size_t votes = cluster->host_count > 1 ? answer->hosts : answer->ranks.count;
        if (votes >= most)
            largest = votes > most ? answer : NULL;
        most = MAX_OF(most, votes);
    }
    return largest;
}

void answer_describe(struct buf *out, const struct cluster *cluster, const struct answer *answer)
{
    buf_printf(out, "%s on ", answer->text);
    cluster_name_briefly(out, cluster, &answer->ranks);
    if (cluster->host_count > 1)
        buf_printf(out, " (%zu host%s)", answer->hosts, answer->hosts == 1 ? "" : "s");
}

void vote_describe(struct buf *out, const struct cluster *cluster, const struct vote *vote)
{
    size_t described = 0;
    MAP_FOREACH(entry, &vote->answers) {
        if (described == ANSWERS_DESCRIBED) {
            buf_printf(out, "; and %zu more", map_count(&vote->answers) - described);
            return;
        }
        buf_puts(out, described++ ? "; " : "");
        answer_describe(out, cluster, map_value(entry));
    }
}

static void free_answer(void *arg)
{
    struct answer *answer = arg;
    free(answer->text);
    ranks_free(&answer->ranks);
    free(answer);
}

void vote_free(struct vote *vote)
{
    map_clear(&vote->answers, free_answer);
}
