/* channel_manifest: parses the two kinds of manifest into a list. Pure.
 *
 * `folder` holds the manifest, and is NULL for one from S3, which may not name local files. */
#pragma once

#include "host/input/channel_list.h"

bool channel_manifest_parse(struct channel_list *list, const char *text, size_t len,
                            const char *folder, struct error *err);

bool channel_manifest_parse_augmented(struct channel_list *list, const char *text, size_t len,
                                      const char *folder, const struct strv *attributes,
                                      struct error *err);
