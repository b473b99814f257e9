/* Reading Slurm's jobs, the steps and reasons that are made for it, and what the daemon says of
 * GPUs without a rank and of ranks without CPUs. */
#include <stdlib.h>

#include "daemon/analysis/reconcile.h"
#include "daemon/run/unranked.h"
#include "proto/model/verdict.h"
#include "tests/unit/unit.h"
#include "tools/pgctl/slurm/node.h"
#include "tools/pgctl/slurm/spare_nodes.h"
#include "tools/pgctl/slurm/srun.h"

#define RECORD(ids, nodes, resources)                                                \
    "JobId=" ids " JobName=a Requeue=0 ArrayJobId=9\n"                               \
    "   JobState=RUNNING Reason=None Dependency=(null)\n"                            \
    "   Requeue=1 Restarts=2 BatchFlag=1 Reboot=0 ExitCode=0:0\n"                    \
    "   Partition=train AllocNode:Sid=login:1\n"                                     \
    "   ReqNodeList=(null) ExcNodeList=gpu[8-9]\n"                                   \
    "   NodeList=" nodes "\n   NumNodes=2 NumCPUs=8\n   JOB_GRES=gpu:99\n" resources \
    "   Command=/home/train\n   Comment=x\n     Nodes=other GRES=gpu:1(IDX:0)\n\n"
#define NODES(nodes, gres) "     Nodes=" nodes " CPU_IDs=0-3 Mem=0 GRES=" gres "\n"

static struct slurm_job parse(const char *id, const char *text)
{
    struct slurm_job job;
    struct error err;
    assert_int_equal(slurm_job_parse(id, text, &job, &err), 0);
    return job;
}

static void the_step_asks_for_what_the_job_holds(void **unused)
{
    static const char *const cases[][2] = {
        {RECORD("7", "gpu[1-2]", NODES("gpu[1-2]", "gpu:h100:8(IDX:0-7)")),
         "--overlap --gres=gpu:8 "},
        {RECORD("7", "gpu[1-2]",
                NODES("gpu[1-2]", "gpu:a:2(IDX:0,2),gpu:b(CNT:1),nic:mlx:2(IDX:0-1),bw(CNT:4)")),
         "--overlap --gres=gpu:3,nic:mlx:2,bw:4 "},
        {RECORD("7", "gpu[1-2]",
                NODES("gpu1", "gpu:4(IDX:0-3),nic:1(IDX:0)")
                    NODES("gpu2", "gpu:1(IDX:5),nic:1(IDX:1)")),
         "--gpus=5 --gres=nic:1 "},
        {RECORD("7", "gpu[1-2]", NODES("gpu[1-2]", "shard:2(0/4,2/4)")), "--overlap "},
        {RECORD("7", "gpu[1-2]", NODES("gpu[1-2]", "(,):(CNT:")), "--overlap "},
        {RECORD("7", "gpu[1-2]", ""), "--overlap "},
    };
    clearenv();
    setenv("SLURM_TRES_PER_TASK", "cpu=2,gres/gpu=1", 1);
    setenv("SLURM_CONF", "kept", 1);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct slurm_job job = parse("7", cases[i][0]);
        struct strings nodes = {0};
        char *launcher = srun_for_whole_job(&job, "srun", &nodes);
        assert_contains(launcher, "env --unset=SLURM_TRES_PER_TASK srun --nodes=2 --ntasks=2 ");
        assert_string_equal(strstr(launcher, "=pgstore ") + strlen("=pgstore "), cases[i][1]);
        assert_true(job.running && job.batch && job.may_requeue && job.restarts == 2);
        assert_string_equal(job.id, "7");
        assert_int_equal(job.components->excluded.count, 2);
        assert_int_equal(job.components->required.count, 0);
        free(launcher);
        strings_free(&nodes);
        slurm_job_free(&job);
    }
}

static void a_job_is_told_from_its_siblings(void **unused)
{
    struct slurm_job job = parse("5", RECORD("6 ArrayJobId=5 ArrayTaskId=0", "gpu1", "")
                                          RECORD("5 ArrayJobId=5 ArrayTaskId=1", "gpu2", ""));
    assert_string_equal(job.id, "5_1");
    assert_int_equal(job.component_count, 1);
    assert_string_equal(job.components->nodes.at[0], "gpu2");
    slurm_job_free(&job);

    job = parse("5",
                RECORD("5 HetJobId=5 HetJobOffset=0", "a", NODES("a", "gpu:1(IDX:0)"))
                    RECORD("6 HetJobId=5 HetJobOffset=1", "b", NODES("b", ""))
                        RECORD("7 HetJobId=5 HetJobOffset=2", "c", NODES("c", "gpu:2(IDX:0-1)")));
    struct strings nodes = {0};
    char *launcher = srun_for_whole_job(&job, "A=1 /bin/srun --image \"$I\"", &nodes);
    assert_contains(launcher, "--gres=gpu:1 : --image \"$I\" --het-group=2 ");
    assert_int_equal(nodes.count, 2);
    assert_string_equal(job.id, "5");
    assert_string_equal(job.components[0].id, "5+0");
    free(launcher);
    strings_free(&nodes);
    slurm_job_free(&job);

    struct error err;
    assert_int_equal(slurm_job_parse("8", RECORD("7", "a", ""), &job, &err), -1);
}

static void only_a_node_that_could_run_the_job_is_spare(void **unused)
{
    static const struct {
        const char *features, *request, *spare;
        bool suffices;
    } cases[] = {
        {"(null)", "", "gpu3 (null) (null)", true},
        {"(null)", "", "gpu8 gpu:4 ib", false},
        {"(null)", "TresPerNode=gres:gpu", "gpu3 (null) (null)", false},
        {"(null)", "TresPerNode=gres:gpu:4", "gpu3 gpu:a:2(S:0,1),nic:8 x", false},
        {"(null)", "TresPerNode=gres/gpu:4", "gpu3 gpu:a:2(S:0,1),gpu:2080ti:2 x", true},
        {"(null)", "TresPerNode=gres/gpu:h100:2", "gpu3 gpu:a100:8 x", false},
        {"(null)", "TresPerNode=gres/gpu:h100", "gpu3 gpu:h100:1 x", true},
        {"(null)", "TresPerJob=gres/gpu:6", "gpu3 gpu:2 x", true},
        {"(null)", "TresPerJob=gres/gpu:6", "gpu3 gpu:1 x\ngpu4 gpu:1 x", false},
        {"(null)", "TresPerTask=cpu=8,gres/gpu=2", "gpu3 gpu:3 x", false},
        {"(null)", "TresPerTask=cpu=8,gres/gpu=2", "gpu3 gpu:4 x", true},
        {"(null)", "Comment=a TresPerNode=gres/gpu:9", "gpu3 gpu:4 x", true},
        {"ib&rack1", "", "gpu3 gpu:4 ib,rack2", false},
        {"ib&rack1", "", "gpu3 gpu:4 rack1,ib", true},
        {"rack1|rack2", "", "gpu3 gpu:4 rack2", true},
        {"rack1|rack2", "", "gpu3 gpu:4 rack3", false},
        {"[rack1|rack2]", "", "gpu3 gpu:4 rack2", false},
        {"[rack1|rack2]", "", "gpu3 gpu:4 rack1", true},
        {"ib*2", "", "gpu3 gpu:4 rack1", false},
    };
    struct strings avoid = {0}, anywhere = {0};
    strings_add(&avoid, "gpu2");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *record = xasprintf(RECORD("7", "gpu[1-2]", "   NumTasks=4 Features=%s\n") "   %s\n",
                                 cases[i].features, cases[i].request);
        char *listing =
            xasprintf("gpu1 gpu:h100:4 ib,rack1\ngpu2 gpu:h100:4 ib,rack1\n%s\n", cases[i].spare);
        struct slurm_job job = parse("7", record);
        if (spare_nodes_suffice(job.components, &avoid, listing, &anywhere) != cases[i].suffices)
            fail_msg("case %zu", i);
        assert_false(spare_nodes_suffice(job.components, &avoid, listing, &job.components->nodes));
        assert_true(spare_nodes_suffice(job.components, &avoid, "", &anywhere));
        slurm_job_free(&job);
        free(listing);
        free(record);
    }
    strings_free(&avoid);
}

static struct cluster make_cluster(int ranks_of_each)
{
    struct cluster cluster = {.on_gpus = true};
    for (int rank = 0; rank < 2 * ranks_of_each; rank++)
        cluster_add_rank(&cluster, rank < ranks_of_each ? "gpu1" : "gpu2", false);
    cluster_finish(&cluster);
    return cluster;
}

static void a_drain_reason_is_one_plain_line(void **unused)
{
    struct cluster cluster = make_cluster(1);
    struct result result = {.findings.cluster = &cluster};
    char reason[DRAIN_REASON_SIZE];
    struct finding_draft draft = {FINDING_SLOW_HOST, SEVERITY_FAIL, SCOPE_HOST, ONE_RANK((int){0})};
    findings_add(&result.findings, &draft, "not confirmed");
    verdict_decide(&result, NULL);
    assert_null(verdict_find_exclusion(&result, "gpu1"));

    draft.kind = FINDING_HARDWARE;
    draft.confirmed = true;
    findings_add(&result.findings, &draft, "a\n\"b\"\x1b|\xc2\xb5%0500d", 0);
    verdict_decide(&result, NULL);
    assert_null(verdict_find_exclusion(&result, "gpu2"));
    drain_reason(verdict_find_exclusion(&result, "gpu1"), reason);
    assert_true(starts_with(reason, "pgstore: hardware gpu1: a  b     000"));
    assert_string_equal(reason + DRAIN_REASON_SIZE - sizeof "0...", "0...");
    result_free(&result);
    cluster_free(&cluster);
}

static void gpus_without_a_rank_warn_unless_left_out_on_purpose(void **unused)
{
    static const struct {
        int seen, in_step;
        bool ranks_given;
        const char *request, *evidence;
    } cases[] = {
        {2, 2, false, "{\"job_gpus\": {\"gpu1\": 2, \"gpu2\": 2, \"absent\": 2}}", NULL},
        {8, 0, true, "{}", NULL},
        {8, 0, false, "{}", "6 of the 8 GPUs that the workers see on gpu1 got no rank"},
        {1, 3, false, "{}", "1 of the 3 GPUs that the job holds on gpu1 got no rank"},
        {2, 2, true, "{\"job_gpus\": {\"gpu2\": 4, \"gpu3\": 4, \"x\": [], \"y\": -1}}",
         "6 of the 8 GPUs that the job holds on gpu[2-3] got no rank"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        struct worker first = {
            .host = "gpu1", .ranks_given = cases[i].ranks_given, .slurm_gpus = cases[i].in_step};
        struct worker second = {.host = "gpu2"};
        struct member list[] = {{&first, 0, 2, .device_count = cases[i].seen},
                                {&second, 2, 2, .device_count = 2}};
        struct members members = {list, 2, .cluster = make_cluster(2)};
        struct submission submission = {
            json_parse(cases[i].request, strlen(cases[i].request), &err)};
        struct findings found = {0};
        strings_add(&members.untested, "absent");
        unranked_report(&members, &submission, &found);
        assert_int_equal(found.count, cases[i].evidence != NULL);
        if (cases[i].evidence) {
            assert_contains(found.at->evidence, cases[i].evidence);
            assert_true(found.at->severity == SEVERITY_WARN && found.at->hosts.count == 0);
        }
        findings_free(&found);
        cJSON_Delete(submission.request);
        strings_free(&members.untested);
        cluster_free(&members.cluster);
    }
}

static void ranks_that_lack_cpus_are_not_accused_of_slowness(void **unused)
{
    static const struct {
        enum finding_kind kind;
        int starved; /* of the four ranks; the last is accused */
        const char *exclude;
    } cases[] = {
        {FINDING_SLOW_HOST, 4, NULL},
        {FINDING_SLOW_GPU, 4, NULL},
        {FINDING_SLOW_GPU, 2, "gpu2"},
        {FINDING_CORRUPT, 4, "gpu2"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct cluster cluster = make_cluster(2);
        struct result result = {.findings.cluster = &cluster};
        struct ranks starved = {0};
        for (int rank = 0; rank < cases[i].starved; rank++)
            ranks_add(&starved, rank);
        findings_add(&result.findings,
                     &(struct finding_draft){FINDING_CONFIG, SEVERITY_WARN, SCOPE_JOB, &starved,
                                             .cause = CAUSE_CPU_BINDING},
                     "2 ranks are bound to 1 CPU core");
        findings_add(&result.findings,
                     &(struct finding_draft){cases[i].kind, SEVERITY_FAIL, SCOPE_HOST,
                                             ONE_RANK((int){3}), .confirmed = true},
                     "evidence");
        reconcile_findings(&result.findings);
        verdict_decide(&result, NULL);
        assert_int_equal(result.avoid.count, cases[i].exclude != NULL);
        assert_true(!cases[i].exclude || strings_contain(&result.exclude, cases[i].exclude));
        ranks_free(&starved);
        result_free(&result);
        cluster_free(&cluster);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_step_asks_for_what_the_job_holds),
        cmocka_unit_test(a_job_is_told_from_its_siblings),
        cmocka_unit_test(only_a_node_that_could_run_the_job_is_spare),
        cmocka_unit_test(a_drain_reason_is_one_plain_line),
        cmocka_unit_test(gpus_without_a_rank_warn_unless_left_out_on_purpose),
        cmocka_unit_test(ranks_that_lack_cpus_are_not_accused_of_slowness),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
