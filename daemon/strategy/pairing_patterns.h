/* Ways to fill a timed round. Each takes the units that are still free. */
#pragma once

#include "daemon/analysis/cut_fit.h"
#include "daemon/strategy/pairing.h"

/* pairing_fabric.c */

/* Like units within each leaf, or without leaves, neighbours. Turns 0 and 1 make a ring. With
 * `spill`, those left over pair across leaves. */
void pairing_inside(struct pairing *pairing, int turn, bool spill);
/* Keeps the units behind that switch, whose uplinks are of the tier, out of the round. */
void pairing_leave_out(struct pairing *pairing, const struct switch_tree *tree, int tier, int part);
/* Everyone with a random like unit across the tier; without leaves, anywhere. */
void pairing_across(struct pairing *pairing, const struct switch_tree *tree, int tier);
/* One pair of those that the suspect stands for, over uplinks that are not `busy`, by part, which
 * then are. Switches take `turns`, which it counts. Returns whether it found one. */
bool pairing_alone(struct pairing *pairing, const struct switch_tree *tree,
                   const struct fabric_suspect *suspect, bool *busy, int *turns);
/* The round that an open cut needs next. */
void pairing_for_cut(struct pairing *pairing, const struct cluster *cluster,
                     const struct pair_table *table, const struct cut *cut);
/* The free units, in an order that differs from round to round. The caller frees `at`. */
struct unit_list {
    int *at;
    size_t count;
} pairing_shuffle_free(const struct pairing *pairing);
/* Joins each unit of the list with a later like one that it has not met, while the round has fewer
 * than `most` pairs. */
void pairing_join_in_order(struct pairing *pairing, const struct unit_list *list, size_t most);

/* pairing_speeds.c */

/* Doubted paths, under a light load: those that are `sampled`, or the others. */
void pairing_retest_paths(struct pairing *pairing, const struct speed_fit *fit,
                          const struct switch_tree *tree, bool sampled);
/* Suspects with partners that are sound, and with each other. */
void pairing_retest_units(struct pairing *pairing, const struct speed_fit *fit,
                          const struct switch_tree *tree);
/* The same, for those that have such partners in their own leaf. */
void pairing_retest_inside(struct pairing *pairing, const struct speed_fit *fit,
                           const struct switch_tree *tree);
/* One path or suspect that awaits a test alone, if the round is still empty. */
void pairing_retest_alone(struct pairing *pairing, const struct speed_fit *fit,
                          const struct switch_tree *tree);
/* Those that have not been timed, with anyone. */
void pairing_time_the_rest(struct pairing *pairing);
/* Marks the pairs whose suspects are due for fresh processes. */
void pairing_restart_suspects(struct pairing *pairing, bool retest);
