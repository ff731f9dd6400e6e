#include "host/input/pipe_stream.h"

#include <endian.h>
#include <errno.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/str.h"
#include "formats/gzip.h"
#include "store/transfer.h"

#define RECORDIO_MAGIC UINT32_C(0xced7230a)

enum {
    RECORDIO_MAX_BYTES = (1 << 29) - 1, /* the top three bits of the length are flags */
    PIECES_AHEAD = 16,
    CHUNK_BYTES = 256 << 10,
};

struct stream {
    const struct channel_list *list;
    size_t *order;
    struct progress *progress;
    bool gzip;
    bool wrap;
    pipe_stream_sink *sink;
    void *arg;
    struct buf record;
    struct transfer_stream *downloads[PIECES_AHEAD];
    char chunk[CHUNK_BYTES];
};

static bool emit(struct stream *stream, const void *data, size_t len, struct error *err)
{
    if (!stream->wrap) {
        return stream->sink(stream->arg, data, len, err);
    }
    if (len > RECORDIO_MAX_BYTES - stream->record.len) {
        return error_set(err, ERROR_INVALID,
                         "a RecordIO record must be under 512 MiB; split the data, or set "
                         "RecordWrapperType to None");
    }
    buf_add(&stream->record, data, len);
    return true;
}

static bool end_record(struct stream *stream, struct error *err)
{
    if (!stream->wrap) {
        return true;
    }
    struct buf *record = &stream->record;
    const uint32_t header[] = {htole32(RECORDIO_MAGIC), htole32((uint32_t)record->len)};
    buf_add(record, "\0\0\0", -record->len % 4);
    bool ok = stream->sink(stream->arg, header, sizeof(header), err) &&
              stream->sink(stream->arg, record->data, record->len, err);
    buf_set_len(record, 0);
    return ok;
}

static bool emit_inflated(struct stream *stream, int fd, struct error *err)
{
    SCOPED(gzip_reader_freep) struct gzip_reader *reader = gzip_reader_new(fd);
    const void *data;
    size_t len;
    do {
        if (!gzip_read(reader, &data, &len, err) || !emit(stream, data, len, err)) {
            return false;
        }
    } while (len > 0);
    return true;
}

/* Reads to the very end, past any padding after gzip, so that a download gets to its checksum. */
static bool emit_content(struct stream *stream, int fd, struct error *err)
{
    if (stream->gzip && !emit_inflated(stream, fd, err)) {
        return false;
    }
    ssize_t len;
    while ((len = TEMP_FAILURE_RETRY(read(fd, stream->chunk, CHUNK_BYTES))) > 0) {
        if (!stream->gzip && !emit(stream, stream->chunk, (size_t)len, err)) {
            return false;
        }
    }
    return len == 0 || error_errno(err, errno, "read");
}

static bool emit_object(struct stream *stream, struct transfer_stream *download, struct error *err)
{
    bool ok = emit_content(stream, transfer_stream_fd(download), err);
    if (!ok) {
        stream->progress->cancelled = true;
    }
    return transfer_stream_end(download, ok, err);
}

static bool emit_file(struct stream *stream, const char *path, struct error *err)
{
    SCOPED(fd_close) int fd = -1;
    return channel_open_file(path, &fd, err) &&
           (emit_content(stream, fd, err) || error_wrap(err, "%s", path));
}

static const struct channel_piece *piece_at(const struct stream *stream, size_t position)
{
    size_t width = stream->list->width;
    return &stream->list->pieces.items[stream->order[position / width] * width + position % width];
}

static bool emit_piece(struct stream *stream, size_t position, struct error *err)
{
    const struct channel_piece *piece = piece_at(stream, position);
    switch (piece->kind) {
    case PIECE_OBJECT:
        return emit_object(stream, TAKE(stream->downloads[position % PIECES_AHEAD]), err);
    case PIECE_FILE:
        return emit_file(stream, piece->text, err);
    case PIECE_VALUE:
        break;
    }
    return emit(stream, piece->text, piece->len, err);
}

static bool emit_all(struct stream *stream, size_t count, struct error *err)
{
    for (size_t position = 0, ahead = 0; position < count; position++) {
        for (; ahead < MIN(count, position + PIECES_AHEAD); ahead++) {
            const struct channel_piece *piece = piece_at(stream, ahead);
            struct transfer_stream **download = &stream->downloads[ahead % PIECES_AHEAD];
            if (piece->kind == PIECE_OBJECT &&
                !transfer_stream_start(piece->store, piece->text, stream->progress, download,
                                       err)) {
                return false;
            }
        }
        if (!emit_piece(stream, position, err) || !end_record(stream, err)) {
            return false;
        }
    }
    return true;
}

bool pipe_stream(const struct channel_list *list, const struct spec_channel *channel,
                 uint64_t epoch, pipe_stream_sink *sink, void *arg, struct progress *progress,
                 struct error *err)
{
    size_t entries;
    SCOPED(freep) size_t *order = channel_list_order(list, channel, epoch, &entries);
    SCOPED(freep) struct stream *stream = xcalloc(1, sizeof(*stream));
    stream->list = list;
    stream->order = order;
    stream->progress = progress;
    stream->gzip = channel->is_gzip;
    stream->wrap = channel->wraps_records;
    stream->sink = sink;
    stream->arg = arg;
    bool ok = emit_all(stream, entries * list->width, err);
    if (!ok) {
        progress->cancelled = true;
    }
    for (size_t i = 0; i < PIECES_AHEAD; i++) {
        struct error unwanted;
        if (stream->downloads[i]) {
            transfer_stream_end(stream->downloads[i], true, &unwanted);
        }
    }
    buf_done(&stream->record);
    return ok;
}
