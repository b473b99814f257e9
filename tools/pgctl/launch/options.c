#include <ctype.h>
#include <stdlib.h>

#include "proto/plan/backends.h"
#include "proto/util/log.h"
#include "tools/pgctl/launch/launch.h"

#define FIELD(name) .offset = offsetof(struct launch_options, name)

const struct option_spec launch_option_specs[] = {
    {"local", .kind = OPTION_FLAG, FIELD(local), .help = "on this machine"},
    {"hosts", .kind = OPTION_TEXT, FIELD(hosts), .argument = "HOSTLIST", .once = true,
     .help = "on these hosts, such as 'gpu[01-64]' or @FILE, through ssh"},
    {"launcher", .kind = OPTION_TEXT, FIELD(launcher), .argument = "COMMAND",
     .help = "through this prefix, such as srun or 'mpirun -np 16'"},
    {"ssh", .kind = OPTION_TEXT, FIELD(ssh), .argument = "COMMAND", .variable = "PGSTORE_SSH",
     .help = "what --hosts logs in with, such as 'ssh -l root'"},
    {"listen", .kind = OPTION_TEXT, FIELD(listen), .argument = "ADDR[:PORT]",
     .help = "where those workers reach the private daemon"},
    {0},
};

const struct option_spec launch_worker_option_specs[] = {
    {"ranks", .kind = OPTION_INT, FIELD(ranks), .argument = "N", .min = 1,
     .help = "ranks for each worker (default: one for each GPU)"},
    {"backend", .kind = OPTION_TEXT, FIELD(backend), .argument = "cuda|cpu",
     .choices = backend_names, .help = "what runs the collectives (default: cuda)"},
    {"share-gpu", .kind = OPTION_FLAG, FIELD(share_gpu), .help = "let ranks share a GPU"},
    {"nccl", .kind = OPTION_TEXT, FIELD(nccl), .argument = "PATH",
     .help = "the NCCL library to test"},
    {"inject", .kind = OPTION_TEXT, FIELD(inject), .argument = "FAULT", .once = true,
     .help = "inject a fault, as a drill; see pgworker --help"},
    {0},
};

const struct option_spec launch_setting_option_specs[] = {
    {"env", .kind = OPTION_TEXTS, FIELD(variables), .argument = "NAME[=VALUE]",
     .help = "set a variable throughout; a name alone takes this shell's value"},
    {"setup", .kind = OPTION_TEXT, FIELD(setup), .once = true, .argument = "COMMAND",
     .help = "run this in bash on each host first, such as 'module load nccl'"},
    {0},
};

bool launch_wanted(const struct launch_options *options)
{
    return options->local || options->hosts || options->launcher;
}

int launch_check(const struct launch_options *options, const struct client_options *connection,
                 struct error *err)
{
    if (options->local + !!options->hosts + !!options->launcher > 1)
        return error_set(err, "give only one of --local, --hosts and --launcher");
    if (options->listen && client_server_was_typed(connection))
        return error_set(err, "--listen is for a private daemon, and with --server there is none");
    if (options->setup && !launch_wanted(options))
        return error_set(err, "--setup is for the workers that pgctl starts, since standing ones "
                              "run no command for anybody: add --local, --hosts or --launcher, or "
                              "run it where pgworker is started");
    if (options->setup && strchr(options->setup, '/') && !strpbrk(options->setup, " \t\n;"))
        log_warn("what --setup runs as a program exports nothing to the worker; for that, write "
                 "--setup 'source FILE'");
    const struct {
        const char *name;
        bool given;
    } dependent[] = {
        {"--ranks", options->ranks},         {"--backend", options->backend},
        {"--share-gpu", options->share_gpu}, {"--nccl", options->nccl},
        {"--inject", options->inject},       {"--listen", options->listen},
    };
    for (size_t i = 0; i < COUNT_OF(dependent) && !launch_wanted(options); i++)
        if (dependent[i].given)
            return error_set(err,
                             "%s is for the workers that pgctl starts: add --local, --hosts or "
                             "--launcher",
                             dependent[i].name);
    return 0;
}

/* No message quotes what may be a value. */
static int add_variable(cJSON *variables, const char *word, bool local, struct error *err)
{
    size_t length = 0;
    while (isalnum((unsigned char)word[length]) || word[length] == '_')
        length++;
    if (length == 0 || isdigit((unsigned char)*word) || (word[length] && word[length] != '='))
        return error_set(err,
                         "--env takes one NAME=VALUE or NAME, where a name has letters, digits "
                         "and _, and starts with no digit");
    char *name = xstrndup(word, length);
    const char *value = word[length] ? word + length + 1 : getenv(name);
    int status = 0;
    if (!value)
        status = error_set(err, "--env %s: this shell exports no such variable", name);
    else if (streq(name, "NCCL_HOSTID") && !local)
        status = error_set(err, "--env NCCL_HOSTID would make NCCL take all hosts for one; give "
                                "each its own, with --setup");
    else if (strstr(value, ",NCCL_") && strchr(strstr(value, ",NCCL_"), '='))
        status = error_set(
            err, "--env %s: the value holds another assignment; give --env once for each variable",
            name);
    else
        json_set(variables, name, cJSON_CreateString(value));
    free(name);
    return status;
}

cJSON *launch_given_variables(const struct launch_options *options, struct error *err)
{
    cJSON *variables = json_object();
    for (size_t i = 0; i < options->variables.count; i++) {
        if (add_variable(variables, options->variables.at[i], options->local, err) < 0) {
            cJSON_Delete(variables);
            return NULL;
        }
    }
    return variables;
}
