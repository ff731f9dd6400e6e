/* own_folder: tells the folders that Spotter chose for a job, which it may clear, from a user's. */
#pragma once

#include "spec/spec.h"

/* `setting` says whether Spotter chose `uri`, which may be NULL. Gives the folder without links, or
 * NULL if it is the user's or does not exist. */
bool own_folder_find(const struct spec *spec, const char *setting, const char *uri,
                     char **ret_folder, struct error *err);
