/* packages: keeps the model registry, whose groups have numbered versions of a model. */
#pragma once

#include "server/core/json_protocol.h"

bool packages_create_group(const struct call *call, struct error *err);
bool packages_delete_group(const struct call *call, struct error *err);

/* Makes the group too, if need be. A ClientToken that is known gives the version that it made. */
bool packages_create(const struct call *call, struct error *err);
bool packages_update(const struct call *call, struct error *err);
