#include "daemon/watch/straggler_finding.h"

#include <math.h>

#include "daemon/watch/accuse.h"

static const struct {
    const char *cause, *what, *advice;
} causes[] = {
    [LATE_UNKNOWN] = {NULL,
                      "Whether the host or the GPU is late cannot be told, as in a CUDA graph or "
                      "just after the host has waited for the GPU",
                      "Profile this rank beside one of its peers."},
    [LATE_HOST] = {"host", "The host is late: the GPU gets its work late, and starts it at once",
                   "Look at this rank's data loader, logging and garbage collection, its CPU "
                   "binding, and other load on the host."},
    [LATE_GPU] = {"gpu", "The GPU is late: it gets its work in time, and takes longer over it",
                  "Either the job gives this rank more work, or the GPU is slow. `pgctl run node` "
                  "on the idle host tells which."},
};

void straggler_finding_add(struct roster *roster, const struct membership *member,
                           const struct lateness *lateness, const struct ranks *accused,
                           enum severity severity, struct findings *findings)
{
    struct ranks waiting = {0};
    struct buf evidence = {0};
    job_communicator_positions(member->communicator, &waiting);
    accuse_name(&evidence, roster, accused);
    buf_puts(&evidence, severity == SEVERITY_NOTE ? " for a while came"
                        : accused->count > 1      ? " come"
                                                  : " comes");
    buf_puts(&evidence, " last to the calls of ");
    accuse_name_communicator(&evidence, roster, member->use.name);
    buf_printf(
        &evidence,
        ". That costs the job about %.0f%% of its time, and so makes steps %.0f%% longer. %s",
        100 * lateness->cost, 100 * lateness->cost / fmax(1 - lateness->cost, 0.001),
        causes[lateness->cause].what);
    cJSON *details = json_object();
    json_add_number(details, "cost", round(lateness->cost * 1000) / 1000);
    json_add_text(details, "communicator", member->use.name);
    accuse_attach_host(
        accuse(roster, findings,
               (struct finding_draft){FINDING_STRAGGLER, severity, SCOPE_JOB, accused, &waiting,
                                      .cause = causes[lateness->cause].cause,
                                      .advice = causes[lateness->cause].advice, .details = details},
               &evidence),
        member->rank->part);
    cJSON_Delete(details);
    ranks_free(&waiting);
}
