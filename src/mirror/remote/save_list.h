/* save_list: lists the saves that a prefix keeps, for users. */
#pragma once

#include "base/json.h"
#include "base/progress.h"

/* Gives {"Saves": [...]}, newest first; docs/reference/checkpoints.md has the keys. */
bool save_list_read(const char *uri, struct progress *progress, json_t **ret_list,
                    struct error *err);

/* The same, with `env` as for store_open_in. */
bool save_list_read_in(const struct strv *env, const char *uri, struct progress *progress,
                       json_t **ret_list, struct error *err);

/* Fails unless a job could start from save `number` of the prefix, or for 0 from its safe one. */
bool save_list_check(const char *uri, int64_t number, struct progress *progress, struct error *err);
