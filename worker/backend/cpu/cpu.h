/* The backend for machines without a GPU: a stream is a thread, and collectives cross TCP. */
#pragma once

#include "worker/backend/backend.h"

extern const struct backend cpu_backend;
