/* The catalog's entries, one file each. */
#pragma once

#include "proto/plan/catalog.h"
