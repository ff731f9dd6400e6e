/* door: lets Spotter's server reach a model, which nothing else can.
 *
 * The door is a Unix socket in the job's private folder, and is there only while the model is
 * ready. Whoever connects is handed a new connection to the model, so no byte passes through here.
 */
#pragma once

#include "base/error.h"

struct door;

bool door_open(const char *folder, struct door **ret_door, struct error *err);
void door_free(struct door *door);
DEFINE_FREEP(struct door, door_free)

/* From outside. False if the model is not there, or not yet. */
bool door_enter(const char *folder, int *ret_socket);
