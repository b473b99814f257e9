/* Rounds in which a pair has its links to itself, to tell what is slow from what is only full. */
#pragma once

#include "daemon/strategy/speed_rounds.h"

/* Pairs across the switches and tiers that were slow under load; without a topology, one stray. */
void speed_alone_fill_links(struct speed_rounds *rounds);
/* Whether those go before retests of paths: a gross deficit of a switch would explain them. */
bool speed_alone_comes_first(const struct speed_rounds *rounds);
/* In each table, one unit or path that other pairs may have slowed in all its retests. */
void speed_alone_fill_suspects(struct speed_rounds *rounds);
