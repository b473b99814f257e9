#include "daemon/analysis/retransmits.h"

#include <stdlib.h>

/* Healthy hosts resend a segment now and then. */
static const double NOTABLE_SHARE = 0.0005;

static struct host_retransmits *host_of(struct retransmit_log *log, int rank)
{
    if (!log->hosts)
        log->hosts = xcalloc(log->cluster->host_count, sizeof *log->hosts);
    return &log->hosts[log->cluster->ranks[rank].host];
}

/* A host's workers all count the same, so the first to speak in a round stands for them. */
void retransmit_log_add(struct retransmit_log *log, int rank, const struct counter_rise *rise)
{
    struct host_retransmits *host = host_of(log, rank);
    if (host->in_round.resent > 0 && host->first_rank != rise->first_rank)
        return;
    host->first_rank = rise->first_rank;
    host->in_round.resent = MIN_OF(host->in_round.resent + rise->count, LARGEST_COUNT);
    host->in_round.sent = MIN_OF(host->in_round.sent + rise->segments, LARGEST_COUNT);
}

struct tcp_loss retransmit_log_between(const struct retransmit_log *log, int a, int b)
{
    if (!log->hosts)
        return (struct tcp_loss){0};
    struct tcp_loss first = log->hosts[log->cluster->ranks[a].host].in_round;
    struct tcp_loss second = log->hosts[log->cluster->ranks[b].host].in_round;
    return first.resent > second.resent ? first : second;
}

bool tcp_loss_is_notable(struct tcp_loss loss)
{
    return loss.resent >= counter_specs[COUNTER_TCP_RETRANSMITS].least && loss.sent > 0 &&
           (double)loss.resent >= NOTABLE_SHARE * (double)loss.sent;
}

void retransmit_log_test(struct retransmit_log *log, const struct ranks *ranks)
{
    if (cluster_count_hosts(log->cluster, ranks) != 2)
        return;
    int ends[] = {ranks->at[0], ranks->at[0]};
    for (size_t i = 1;
         cluster_host_of(log->cluster, ends[0]) == cluster_host_of(log->cluster, ends[1]); i++)
        ends[1] = ranks->at[i];
    bool lossy = tcp_loss_is_notable(retransmit_log_between(log, ends[0], ends[1]));
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        struct host_retransmits *host = host_of(log, ends[i]);
        if (!host->paired) {
            host->paired = true;
            host->rank = ends[i];
            host->clean_with = NO_PART;
        }
        if (!lossy)
            host->clean_with = log->cluster->ranks[ends[1 - i]].host;
    }
}

void retransmit_log_end_round(struct retransmit_log *log)
{
    for (size_t i = 0; log->hosts && i < log->cluster->host_count; i++)
        log->hosts[i].in_round = (struct tcp_loss){0};
}

void retransmit_log_free(struct retransmit_log *log)
{
    free(log->hosts);
}
