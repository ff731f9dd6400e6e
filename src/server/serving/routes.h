/* routes: remembers which job answers for each endpoint, and counts the calls that are under way,
 * so that a call needs no database and a replaced job is stopped only once it is idle. Any thread
 * may call these. */
#pragma once

#include "job/record/job.h"

struct route {
    char *job;
    char *door;
    char *variant;
};

/* The path of a job's MODEL_DOOR. */
char *routes_door_of(const struct job *job);

/* For NULL, the endpoint has no route any more. */
void routes_set(const char *endpoint, const struct job *job);

/* False if there is none. Else the call counts until routes_leave. `route` starts as all zeros. */
bool routes_enter(const char *endpoint, struct route *route);
void routes_leave(struct route *route);

bool routes_is_idle(const char *job);
