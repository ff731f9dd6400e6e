/* tags: answers the calls for the tags of a job or a resource. */
#pragma once

#include "server/core/json_protocol.h"

bool tags_list(const struct call *call, struct error *err);
bool tags_add(const struct call *call, struct error *err);
bool tags_delete(const struct call *call, struct error *err);
