/* TCP resends whenever a queue overflows, so under load a slow link looks just like one that loses
 * packets. Small calls, one at a time, fill no queue. So if TCP has resent anything in the run, the
 * hosts are paired once more, under such a light load. A pair that loses nothing clears both of its
 * hosts, and the rest get other partners. A host is blamed once it has lost packets with two, of
 * which the second is cleared, and on its own leaf if that can be had. */
#include <stdlib.h>

#include "daemon/strategy/strategies.h"
#include "proto/plan/probes/specs.h"

enum {
    MAX_ROUNDS = 4,
    MOST_RETESTS = 64, /* in a round */
    LOSSY_TESTS_TO_BLAME = 2,
    CALL_BYTES = 2048,
    CALL_SECONDS = 1,
    FEWEST_CALLS = 200,
};

struct loss_host {
    int rank;
    int leaf; /* NO_PART unless it is known, and has another of these hosts */
    int lossy_tests;
    struct tcp_loss loss; /* in those */
    bool cleared;
    int round;                       /* of its latest test */
    const struct loss_host *partner; /* in that */
};

struct loss_strategy {
    struct loss_host *hosts;
    size_t count;
    int round; /* from 1 */
};

/* Tests over a broken path would only hang again. */
static bool is_called_for(const struct step_run *step)
{
    const struct findings *findings = &step->run->findings;
    if (findings_have(findings, FINDING_BROKEN_PATH, SEVERITY_NOTE) ||
        findings_have(findings, FINDING_BROKEN_FABRIC, SEVERITY_NOTE))
        return false;
    return step->run->tcp_resent && step->retransmits.hosts && !step->any_failure;
}

/* Beside RDMA, what TCP resends is some other program's. */
static void list_hosts(struct loss_strategy *loss, const struct step_run *step)
{
    for (size_t i = 0; i < step->run->cluster->host_count; i++) {
        const struct host_retransmits *host = &step->retransmits.hosts[i];
        if (host->paired && transport_log_uses_tcp(&step->transports, host->rank) &&
            !link_log_blames(&step->run->links, host->rank))
            ARRAY_PUSH(loss->hosts, loss->count)->rank = host->rank;
    }
}

static void find_leaves(struct loss_strategy *loss, const struct cluster *cluster)
{
    int *hosts = xcalloc(cluster->part_count + 1, sizeof *hosts);
    for (size_t i = 0; i < loss->count; i++)
        hosts[cluster->ranks[loss->hosts[i].rank].leaf + 1]++;
    for (size_t i = 0; i < loss->count; i++) {
        int leaf = cluster->ranks[loss->hosts[i].rank].leaf;
        loss->hosts[i].leaf = hosts[leaf + 1] > 1 ? leaf : NO_PART;
    }
    free(hosts);
}

static void add_pair(const struct loss_strategy *loss, struct round *round, struct loss_host *a,
                     struct loss_host *b)
{
    a->round = b->round = loss->round;
    a->partner = b;
    b->partner = a;
    round_add(round, ONE_RANK(a->rank), ONE_RANK(b->rank));
}

static bool is_to_blame(const struct loss_host *host)
{
    return !host->cleared && host->lossy_tests >= LOSSY_TESTS_TO_BLAME && host->partner->cleared &&
           (host->leaf == NO_PART || host->leaf == host->partner->leaf);
}

/* A lossy uplink must not be taken for the links of the hosts behind it, so the best partner is the
 * one most likely to clear the host. */
static int merit_as_partner(const struct step_run *step, const struct loss_host *host,
                            const struct loss_host *other)
{
    const struct cluster_rank *own = &step->run->cluster->ranks[host->rank];
    const struct cluster_rank *theirs = &step->run->cluster->ranks[other->rank];
    bool lost_nothing = step->retransmits.hosts[own->host].clean_with == theirs->host;
    bool same_leaf = host->leaf != NO_PART && host->leaf == other->leaf;
    int trust = other->cleared ? MAX_ROUNDS : MAX_ROUNDS - 1 - other->lossy_tests;
    return (2 * same_leaf + lost_nothing) * (MAX_ROUNDS + 1) + trust;
}

static struct loss_host *choose_partner(const struct loss_strategy *loss,
                                        const struct step_run *step, const struct loss_host *host)
{
    struct loss_host *best = NULL;
    int most = -1;
    for (struct loss_host *other = loss->hosts; other < loss->hosts + loss->count; other++) {
        if (other == host || other == host->partner || other->round == loss->round ||
            is_to_blame(other))
            continue;
        int merit = merit_as_partner(step, host, other);
        if (merit > most || (merit == most && labs(other - host) < labs(best - host))) {
            best = other;
            most = merit;
        }
    }
    return best;
}

/* The least suspect go first, as clearing them gives the others partners. */
static void plan_retests(struct loss_strategy *loss, struct step_run *step)
{
    for (int lossy_tests = 0; lossy_tests < loss->round; lossy_tests++) {
        for (struct loss_host *host = loss->hosts; host < loss->hosts + loss->count; host++) {
            if (host->cleared || is_to_blame(host) || host->lossy_tests != lossy_tests ||
                host->round == loss->round || step->round.task_count == MOST_RETESTS)
                continue;
            struct loss_host *partner = choose_partner(loss, step, host);
            if (partner)
                add_pair(loss, &step->round, host, partner);
        }
    }
}

static void use_light_load(struct round *round)
{
    round_use_probe(round, &soak_spec);
    round_set_number(round, "bytes", CALL_BYTES);
    round_set_number(round, "duration", CALL_SECONDS);
    round_set_number(round, "min_iterations", FEWEST_CALLS);
    round->terms.patience = PATIENCE_DECIDING;
    round->terms.experiment = true;
    round_explain(round, "TCP had to resend data; looking for a link that loses packets");
}

static void blame_link(struct step_run *step, const struct loss_host *host)
{
    const char *port = step->run->cluster->ranks[host->rank].endpoint.interface;
    const struct counter_rise rise = {
        .port = port && strlen(port) <= MAX_PORT_NAME ? port : "",
        .counter = &counter_specs[COUNTER_TCP_RETRANSMITS],
        .count = host->loss.resent,
        .bytes = -1,
        .segments = host->loss.sent,
    };
    link_log_add(&step->run->links, step->step->name, host->rank, &rise);
}

static bool loss_plan(void *state, struct step_run *step)
{
    struct loss_strategy *loss = state;
    if (loss->round++ == 0 && is_called_for(step)) {
        list_hosts(loss, step);
        find_leaves(loss, step->run->cluster);
    }
    if (loss->count <= LOSSY_TESTS_TO_BLAME)
        return false;
    use_light_load(&step->round);
    for (size_t i = 0; loss->round == 1 && i + 1 < loss->count; i += 2)
        add_pair(loss, &step->round, &loss->hosts[i], &loss->hosts[i + 1]);
    if (loss->round > 1 && loss->round <= MAX_ROUNDS && !step->any_failure)
        plan_retests(loss, step);
    if (step->round.task_count > 0)
        return true;

    for (size_t i = 0; i < loss->count; i++)
        if (is_to_blame(&loss->hosts[i]))
            blame_link(step, &loss->hosts[i]);
    step->run->tcp_resent = false;
    return false;
}

/* A test that failed would show retransmits to a peer that is gone. */
static void loss_review(void *state, struct step_run *step)
{
    struct loss_strategy *loss = state;
    for (struct loss_host *host = loss->hosts; host < loss->hosts + loss->count; host++) {
        if (host->round != loss->round || step->any_failure)
            continue;
        struct tcp_loss seen =
            retransmit_log_between(&step->retransmits, host->rank, host->partner->rank);
        host->cleared |= !tcp_loss_is_notable(seen);
        host->lossy_tests += tcp_loss_is_notable(seen);
        host->loss.resent += seen.resent;
        host->loss.sent += seen.sent;
    }
}

static void loss_destroy(void *state)
{
    struct loss_strategy *loss = state;
    free(loss->hosts);
    free(loss);
}

void packet_loss_start(struct step_run *step)
{
    static const struct strategy strategy = {loss_plan, loss_review, .destroy = loss_destroy};
    step_push(step, &strategy, xcalloc(1, sizeof(struct loss_strategy)));
}
