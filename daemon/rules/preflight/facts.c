#include "daemon/rules/preflight/facts.h"

enum {
    LONGEST_EVIDENCE = 4095
};

void facts_report(struct facts *facts, int rank, struct fault_report report,
                  const char *evidence_format, ...)
{
    struct buf evidence = {0}, printable = {0};
    va_list arguments;
    va_start(arguments, evidence_format);
    buf_vprintf(&evidence, evidence_format, arguments);
    va_end(arguments);

    const struct ranks *alone = ONE_RANK(rank);
    if (!report.draft.ranks && rank >= 0)
        report.draft.ranks = alone;
    text_append_printable(&printable, buf_text(&evidence),
                          MIN_OF(evidence.length, LONGEST_EVIDENCE));
    findings_add(facts->findings, &report.draft, "%s", buf_text(&printable));
    if (report.set_aside && report.draft.ranks)
        ranks_add_all(&facts->unfit, report.draft.ranks);
    buf_free(&evidence);
    buf_free(&printable);
}

const char *facts_setting(struct facts *facts, int rank, const char *name)
{
    return json_text(json_get(facts->ranks[rank], "settings"), name, NULL);
}

void facts_report_dissent(struct facts *facts, struct vote *vote, const char *subject,
                          struct fault_report report)
{
    const struct answer *majority = vote_close(vote, facts->cluster);
    struct buf text = {0};
    if (map_count(&vote->answers) < 2)
        return;
    if (!majority) {
        vote_describe(&text, facts->cluster, vote);
        facts_report(facts, -1, report, "%s differs, with no majority: %s", subject, text.data);
        buf_free(&text);
        MAP_FOREACH(entry, &vote->answers)
            if (report.set_aside)
                ranks_add_all(&facts->unfit, &((const struct answer *)map_value(entry))->ranks);
        return;
    }
    MAP_FOREACH(entry, &vote->answers) {
        const struct answer *answer = map_value(entry);
        if (answer == majority)
            continue;
        answer_describe(&text, facts->cluster, answer);
        buf_puts(&text, ", against ");
        answer_describe(&text, facts->cluster, majority);
        report.draft.ranks = &answer->ranks;
        facts_report(facts, -1, report, "%s is %s", subject, text.data);
        buf_free(&text);
    }
}
