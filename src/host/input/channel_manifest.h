/* channel_manifest: parses the two kinds of manifest into a list. Pure.
 *
 * `folder` holds the manifest, and is NULL for one from S3, which may not name local files. */
#pragma once

#include "host/input/channel.h"

bool channel_manifest_parse(struct channel_list *list, const char *text, size_t len,
                            const char *folder, struct error *err);

bool channel_manifest_parse_augmented(struct channel_list *list, const char *text, size_t len,
                                      const char *folder, const struct strv *attributes,
                                      struct error *err);

/* In channel.c. The first copies `text`; the second opens each bucket once. */
bool channel_list_add(struct channel_list *list, enum channel_piece_kind kind, struct store *store,
                      const char *text, size_t len, struct error *err);
bool channel_list_store(struct channel_list *list, const char *bucket, struct store **ret_store,
                        struct error *err);
