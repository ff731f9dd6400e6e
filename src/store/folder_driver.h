/* folder_driver: declares what the files of the folder store share. */
#pragma once

#include "store/driver.h"
#include "store/folder.h"

/* Puts the object's path in front of the error, and returns false. */
bool folder_name_object(const struct store *store, const char *key, struct error *err);

/* As progress_check, but without the idle timeout: a slow disk is waited for. */
bool folder_not_cancelled(struct progress *progress, struct error *err);

__typeof__(store_list) folder_list;
