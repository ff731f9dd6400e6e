/* pipe_stream: produces the bytes of one epoch of a Pipe channel: fetched ahead, decompressed and
 * wrapped. Nothing touches the disk. */
#pragma once

#include "host/input/channel.h"

typedef bool pipe_stream_sink(void *arg, const void *data, size_t len, struct error *err);

/* Blocks until `sink`, which may take its time, has had everything. A failure, also the sink's,
 * leaves `progress` cancelled. */
bool pipe_stream(const struct channel_list *list, const struct spec_channel *channel,
                 uint64_t epoch, pipe_stream_sink *sink, void *arg, struct progress *progress,
                 struct error *err);
