/* The process that collects a host's inventory, so that the agent never touches the driver. */
#pragma once

/* Sends the fields of the inventory, a few a message and the quickest first, so that a hang in the
 * driver loses only the rest. "device_count" or "error" comes last. Returns its exit status. */
int inventory_main(void);
