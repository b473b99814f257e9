/* Lines of NCCL's configuration files that do not do what they seem to. Such a file is usually
 * shared, and the line leaves its host as fit as the others, so nobody is accused. */
#include "daemon/rules/preflight/facts.h"

enum {
    MOST_REPORTED = 16
};

static void add_vote(struct vote *vote, int rank, const cJSON *fault)
{
    struct buf text = {0};
    const char *name = json_text(fault, "name", NULL), *value = json_text(fault, "value", NULL);
    buf_puts(&text, json_text(fault, "file", "?"));
    if (name)
        buf_printf(&text, ", line %d: %s", json_int(fault, "line", 0), name);
    if (value)
        buf_printf(&text, "=%.200s", value);
    buf_printf(&text, " %s", json_text(fault, "problem", "is faulty"));
    vote_add(vote, rank, buf_text(&text));
    buf_free(&text);
}

static void report_lines(struct facts *facts, const struct vote *vote, enum severity severity)
{
    const struct fault_report report = {
        {FINDING_CONFIG, severity, SCOPE_JOB, .cause = "nccl_conf",
         .advice = "NCCL's files are not read by a shell. Write each setting once, as NAME=VALUE "
                   "and nothing else, in plain text with Unix line ends."}};
    size_t reported = 0;
    MAP_FOREACH(entry, &vote->answers) {
        const struct answer *answer = map_value(entry);
        if (reported++ == MOST_REPORTED) {
            facts_report(facts, -1, report, "NCCL's files have more such lines than these %d",
                         MOST_REPORTED);
            return;
        }
        struct buf hosts = {0};
        cluster_name_hosts(&hosts, facts->cluster, &answer->ranks);
        facts_report(facts, -1, report, "%s (on %s)", answer->text, buf_text(&hosts));
        buf_free(&hosts);
    }
}

void check_conf_files(struct facts *facts)
{
    struct vote harmful = {0}, tolerated = {0};
    for (int rank = 0; rank < (int)facts->cluster->size; rank++) {
        const cJSON *fault;
        cJSON_ArrayForEach(fault, json_get(facts->ranks[rank], "settings_faults"))
            add_vote(json_flag(fault, "tolerated") ? &tolerated : &harmful, rank, fault);
    }
    report_lines(facts, &harmful, SEVERITY_WARN);
    report_lines(facts, &tolerated, SEVERITY_NOTE);
    vote_free(&harmful);
    vote_free(&tolerated);
}
