/* engine: runs all the exchanges of a process on one thread, with libcurl's multi interface, as the
 * budget lets them start. Any thread may call these functions. */
#pragma once

#include "http/exchange.h"

/* The thread starts with the first exchange, and ends when nobody holds the engine any more. The
 * child of a fork starts its own. */
void engine_hold(void);
void engine_release(void);

/* For whoever uses libcurl without the engine. */
void engine_start_library(void);

/* The caller must hold the engine, and keep the exchange until it is told of the end. */
bool engine_submit(struct exchange *exchange, struct error *err);

/* Has the engine look for exchanges that have been abandoned, or may resume. */
void engine_poke(void);

/* The connections that this process's requests may share. It raises the limit on descriptors. */
int engine_connections(void);
