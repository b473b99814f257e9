#include "daemon/run/launch_errors.h"

#include "proto/plan/launch_status.h"

static const struct launch_cause login_refused = {
    "login", false,
    "Let this account log in there without a password, and have the host's key in known_hosts. "
    "--ssh chooses another account or key."};
static const struct launch_cause unknown_name = {
    "name", false, "Correct the name in the host list, or make it resolve where pgctl runs."};
static const struct launch_cause host_down = {
    "unreachable", true, "Check that the host is up, on the network, and running sshd."};
static const struct launch_cause ssh_failed = {
    "ssh", false, "Find out why ssh fails: ssh -v HOST true, from where pgctl runs."};
static const struct launch_cause not_installed = {
    "not_installed", false,
    "Install pgworker and its libraries there: at the path that it has beside pgctl, or on the "
    "PATH of a shell that is not interactive."};
static const struct launch_cause other_architecture = {
    "architecture", false,
    "Install a pgworker built for that architecture there, on the PATH of a shell that is not "
    "interactive, or run pgctl on a machine of that architecture."};
static const struct launch_cause not_copied = {
    "copy", false,
    "Install this build of pgworker there, or name a folder that has room and lets programs run: "
    "--env TMPDIR=FOLDER. If the copy is only slow, give a longer --wait."};
static const struct launch_cause incompatible = {
    "incompatible", false,
    "Run pgctl from the tarball that tools/package builds, whose pgworker needs only glibc 2.28, "
    "or install a pgworker that was built for that system there."};
static const struct launch_cause exited = {
    "exited", false,
    "Read what was printed for that host: if the run is saved, that is in logs/launch.log."};
static const struct launch_cause setup_failed = {
    "setup", false,
    "Make the command of --setup succeed there, in bash and without input. If it is only slow, "
    "give a longer --wait. If the run is saved, the command's output is in logs/launch.log."};
static const struct launch_cause no_join = {
    "no_join", true,
    "Check that the host can reach the daemon's address, which --listen sets. If it is only slow "
    "to start, give a longer --wait."};

enum {
    SSH_FAILED = 255
};

/* ssh has one status for all its failures, so only its words tell them apart. The first match
 * wins, and a row without words takes any. */
static const struct {
    int status;
    const char *words;
    const struct launch_cause *cause;
} endings[] = {
    {-1, NULL, &no_join},
    {LAUNCH_OTHER_ARCHITECTURE, NULL, &other_architecture},
    {LAUNCH_NOT_COPIED, NULL, &not_copied},
    {LAUNCH_INCOMPATIBLE, NULL, &incompatible},
    {126, NULL, &not_installed},
    {127, NULL, &not_installed},
    {1, "account is currently not available", &login_refused}, /* from nologin */
    {SSH_FAILED, "Could not resolve hostname", &unknown_name},
    {SSH_FAILED, "connect to host", &host_down},
    {SSH_FAILED, "timed out", &host_down},
    {SSH_FAILED, "Permission denied", &login_refused},
    {SSH_FAILED, "Access denied", &login_refused},
    {SSH_FAILED, "authentication failures", &login_refused},
    {SSH_FAILED, "Host key verification failed", &login_refused},
    {SSH_FAILED, NULL, &ssh_failed},
};

const struct launch_cause *launch_error_cause(const struct launch_error *error)
{
    if (error->in_setup)
        return &setup_failed;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (endings[i].status == error->status &&
            (!endings[i].words || strcasestr(error->reason, endings[i].words)))
            return endings[i].cause;
    return &exited;
}
