/* pipelines: keeps pipelines' definitions, and refuses one that could never run. */
#pragma once

#include "server/core/json_protocol.h"
#include "spec/schema.h"

/* Of a ParallelismConfiguration, which an execution may have too. */
extern const struct field pipelines_parallelism[];

bool pipelines_create(const struct call *call, struct error *err);
bool pipelines_update(const struct call *call, struct error *err);

/* Its executions go with it, and their jobs stay. */
bool pipelines_delete(const struct call *call, struct error *err);

/* Appends an object of the server's store, which must be text of at most `limit` bytes. */
bool pipelines_read_object(const char *uri, size_t limit, struct buf *out, struct error *err);
