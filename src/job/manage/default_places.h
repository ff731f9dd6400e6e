/* default_places: chooses where a job's results go if it names no place for them. */
#pragma once

#include "db/db.h"

/* Fills the three URIs that spec_new needs. The request has its name. May ask a store. */
bool default_places_fill(struct db *db, json_t *request, json_t *settings, struct error *err);
