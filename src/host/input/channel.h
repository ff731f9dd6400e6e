/* channel: lists what an input channel holds, in order, from a prefix or a manifest. The list
 * depends only on the request and the store, so every host of a job makes the same one. */
#pragma once

#include "host/input/channel_list.h"

bool channel_is_pipe(const struct spec_channel *channel);
bool channel_has_manifest(const struct spec_channel *channel);

/* Whether it is a folder or file of this machine, as that stands. */
bool channel_is_local_prefix(const struct spec_channel *channel);

/* Refuses settings that do not go together. Pure. */
bool channel_check(const struct spec *spec, const struct spec_channel *channel, struct error *err);

/* Blocks. `list` starts as all zeros. An empty channel is an error. */
bool channel_list_load(struct channel_list *list, const struct spec_channel *channel,
                       struct spec_share share, struct progress *progress, struct error *err);

/* The numbers of this host's entries in the order of one epoch, for the caller to free. The hosts
 * are dealt theirs in turn, after any shuffle. Pure. */
size_t *channel_list_order(const struct channel_list *list, const struct spec_channel *channel,
                           uint64_t epoch, size_t *ret_count);

/* The same for any `count` entries. */
size_t *channel_deal(const struct spec_channel *channel, size_t count, struct spec_share share,
                     uint64_t epoch, size_t *ret_count);

/* Finds the versions of the objects that `order` numbers, which are a ManifestFile's. Blocks. */
bool channel_list_describe(struct channel_list *list, const size_t *order, size_t count,
                           struct progress *progress, struct error *err);

/* Opens a PIECE_FILE, which must be an ordinary file or a link to one. */
bool channel_open_file(const char *path, int *ret_fd, struct error *err);
