/* The probes' own rules, one file each. */
#pragma once

#include "daemon/judge/rule.h"
