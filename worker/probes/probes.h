/* The probes, one file each. */
#pragma once

#include "worker/probes/probe.h"
