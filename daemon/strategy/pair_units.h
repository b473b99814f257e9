/* What is paired: whole hosts, the ranks of one host, or one rank from every host on a rail. */
#pragma once

#include "daemon/analysis/pair_evidence.h"
#include "daemon/strategy/participants.h"

/* Each makes a table's units and starts its log. Hosts are in the order of their ranks, which is
 * the order of a ring. */
void pair_units_from_hosts(const struct cluster *cluster, const struct ranks *ranks,
                           struct pair_table *table);
void pair_units_from_ranks(const struct cluster *cluster, const struct ranks *ranks,
                           struct pair_table *table);
/* Makes the evidence's rails, from the hosts that have worked as a whole. */
void pair_units_from_rails(const struct participants *participants, struct pair_evidence *evidence);

/* Whether some of these whole hosts reach each other over NVLink. */
bool pair_units_share_nvlink(const struct cluster *cluster, const struct pair_table *hosts);
/* Whether their pairs leave single NICs untested. */
bool pair_units_have_rails(const struct cluster *cluster, const struct pair_table *hosts);
enum link_kind pair_units_link(const struct cluster *cluster, const struct pair_table *table, int a,
                               int b);
