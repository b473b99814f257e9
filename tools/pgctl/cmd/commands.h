/* Each command is one file, with one line here and one in main.c. argv[0] is the command's name,
 * and the value returned is the exit status. */
#pragma once

int bench_command(int argc, char **argv);
int cancel_command(int argc, char **argv);
int compare_command(int argc, char **argv);
int gate_command(int argc, char **argv);
int hook_command(int argc, char **argv);
int plans_command(int argc, char **argv);
int probes_command(int argc, char **argv);
int prune_command(int argc, char **argv);
int recover_command(int argc, char **argv);
int report_command(int argc, char **argv);
int results_command(int argc, char **argv);
int run_command(int argc, char **argv);
int hosts_command(int argc, char **argv);
int runs_command(int argc, char **argv);
int status_command(int argc, char **argv);
int store_command(int argc, char **argv);
int topology_command(int argc, char **argv);
int watch_command(int argc, char **argv);
