/* The process that watches a host's GPUs for as long as a run lasts. Its agent sends
 *
 *     {"type": "own", "gpus": [ADDRESS...]}           the GPU of each of the worker's ranks
 *     {"type": "work", "step": NAME, "local": [N...]} these ranks are putting a load on theirs
 *     {"type": "read", "trouble": B, "idle": B}       something has failed; the load is over
 *
 * It sends {"table", "key", "data"} for a row that replaces any of that key, and {} once it has
 * sent all that a "read" found. */
#pragma once

int monitor_main(void);
