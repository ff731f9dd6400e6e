/* models: creates models and endpoint configurations, which are only descriptions. */
#pragma once

#include "server/core/json_protocol.h"

bool models_create(const struct call *call, struct error *err);
bool models_create_config(const struct call *call, struct error *err);

/* Gives a job's `request` the model that the ModelName of `naming` means (spec/model.h). */
bool models_attach(struct db *db, const json_t *naming, json_t *request, struct error *err);
