/* logfile: stores a job's output as it was printed: chunks of bytes, each with its time and stream.
 * One process appends to a file; any number read it meanwhile. docs/internals/formats.md has the
 * layout. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum logfile_stream { LOGFILE_STDOUT = 1, LOGFILE_STDERR = 2, LOGFILE_SPOTTER = 3 };

struct logfile_record {
    int64_t time_us; /* wall time; never less than that of the record before */
    enum logfile_stream stream;
    const char *data;
    size_t len;
};

struct logfile_writer;

/* Creates the file, or goes on after its last whole record. */
bool logfile_writer_open(const char *path, struct logfile_writer **ret_writer, struct error *err);
void logfile_writer_free(struct logfile_writer *writer);
DEFINE_FREEP(struct logfile_writer, logfile_writer_free)

/* Any thread may call this. What cannot be written is counted, and owned up to in the file when
 * writing works again: a full disk must not stop the job that is trying to say so. */
void logfile_append(struct logfile_writer *writer, enum logfile_stream stream, const void *data,
                    size_t len);

/* Sends base/log.h's messages here, until the writer is freed. */
void logfile_take_messages(struct logfile_writer *writer);

/* How many of a file's bytes, from its start or from that of a record, are whole records. */
size_t logfile_whole_len(const char *data, size_t len, bool is_start);

struct logfile_reader;

/* The file need not exist yet. */
struct logfile_reader *logfile_reader_new(const char *path);

/* One of many: it keeps no file open, and little more memory than a record needs. */
struct logfile_reader *logfile_reader_new_lean(const char *path);
void logfile_reader_free(struct logfile_reader *reader);
DEFINE_FREEP(struct logfile_reader, logfile_reader_free)

/* Reads on from the first record not yet skipped, which ends the life of earlier records. */
bool logfile_reader_fill(struct logfile_reader *reader, struct error *err);

/* The next of the records that the last fill brought, if there is one left. */
bool logfile_reader_peek(const struct logfile_reader *reader, struct logfile_record *ret_record);
void logfile_reader_skip(struct logfile_reader *reader);

/* The place of the first record not yet skipped, to come back to. 0 is the start. */
int64_t logfile_reader_tell(const struct logfile_reader *reader);
void logfile_reader_seek(struct logfile_reader *reader, int64_t offset);

/* Moves to a record at least that far from the end, or to the start, and reads little. */
bool logfile_reader_seek_back(struct logfile_reader *reader, int64_t bytes, struct error *err);
