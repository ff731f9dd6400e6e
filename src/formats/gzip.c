#include "formats/gzip.h"

#include <endian.h>
#include <errno.h>
#include <isa-l/igzip_lib.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "formats/crc.h"
#include "sys/thread.h"

enum {
    BLOCK_BYTES = 256 * 1024,
    BLOCK_GROWTH_BYTES = 1024, /* what cannot be compressed is stored, at 5 bytes in 64 KiB */
    MAX_WORKERS = 16,
    SPARE_BLOCKS = 7,
};

/* No name, no time, the fastest algorithm, Unix. */
static const uint8_t member_header[] = {0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 4, 3};
static const uint8_t empty_final_block[] = {3, 0};

/* Each block is deflated by itself and ends on a byte, so the results can simply be joined. */
struct block {
    uint8_t plain[BLOCK_BYTES];
    size_t plain_len;
    uint8_t packed[BLOCK_BYTES + BLOCK_GROWTH_BYTES];
    size_t packed_len; /* 0 if ISA-L failed */
    uint32_t crc;
    bool done; /* guarded by the writer's lock */
};

/* Blocks are numbered from 0 and kept in a ring: emitted <= started <= filled. */
struct gzip_writer {
    gzip_sink *sink;
    void *arg;
    struct block *ring;
    size_t ring_len;
    size_t emitted;
    uint32_t crc;
    uint32_t size; /* modulo 2^32, as the trailer has it */
    pthread_t workers[MAX_WORKERS];
    size_t worker_count;

    pthread_mutex_t lock; /* guards what follows; only the caller's thread changes `filled` */
    pthread_cond_t work_ready;
    pthread_cond_t block_done;
    size_t started;
    size_t filled;
    bool closing;
};

static struct block *block_at(const struct gzip_writer *writer, size_t number)
{
    return &writer->ring[number % writer->ring_len];
}

struct deflater {
    struct isal_zstream stream;
    _Alignas(16) uint8_t level_buf[ISAL_DEF_LVL1_DEFAULT];
};

static void deflate_block(struct deflater *deflater, struct block *block)
{
    struct isal_zstream *stream = &deflater->stream;
    isal_deflate_stateless_init(stream);
    stream->level = 1;
    stream->level_buf = deflater->level_buf;
    stream->level_buf_size = sizeof(deflater->level_buf);
    stream->flush = FULL_FLUSH;
    stream->next_in = block->plain;
    stream->avail_in = (uint32_t)block->plain_len;
    stream->next_out = block->packed;
    stream->avail_out = sizeof(block->packed);
    block->packed_len = isal_deflate_stateless(stream) == COMP_OK ? stream->total_out : 0;
    block->crc = crc32_add(0, block->plain, block->plain_len);
}

static void *work(void *arg)
{
    struct gzip_writer *writer = arg;
    SCOPED(freep) struct deflater *deflater = xcalloc(1, sizeof(*deflater));
    pthread_mutex_lock(&writer->lock);
    while (!writer->closing) {
        if (writer->started == writer->filled) {
            pthread_cond_wait(&writer->work_ready, &writer->lock);
            continue;
        }
        struct block *block = block_at(writer, writer->started++);
        pthread_mutex_unlock(&writer->lock);
        deflate_block(deflater, block);
        pthread_mutex_lock(&writer->lock);
        block->done = true;
        pthread_cond_signal(&writer->block_done);
    }
    pthread_mutex_unlock(&writer->lock);
    return NULL;
}

struct gzip_writer *gzip_writer_new(gzip_sink *sink, void *arg)
{
    size_t cpus = (size_t)thread_cpu_count();
    struct gzip_writer *writer = xmalloc(sizeof(*writer));
    *writer = (struct gzip_writer){
        .sink = sink,
        .arg = arg,
        .ring_len = MIN(cpus, MAX_WORKERS) + SPARE_BLOCKS,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .work_ready = PTHREAD_COND_INITIALIZER,
        .block_done = PTHREAD_COND_INITIALIZER,
    };
    writer->ring = xcalloc(writer->ring_len, sizeof(*writer->ring));
    return writer;
}

void gzip_writer_free(struct gzip_writer *writer)
{
    if (!writer) {
        return;
    }
    pthread_mutex_lock(&writer->lock);
    writer->closing = true;
    pthread_cond_broadcast(&writer->work_ready);
    pthread_mutex_unlock(&writer->lock);
    for (size_t i = 0; i < writer->worker_count; i++) {
        pthread_join(writer->workers[i], NULL);
    }
    free(writer->ring);
    free(writer);
}

static void submit_block(struct gzip_writer *writer)
{
    if (writer->worker_count < writer->ring_len - SPARE_BLOCKS) {
        writer->workers[writer->worker_count++] = thread_start(work, writer);
    }
    pthread_mutex_lock(&writer->lock);
    writer->filled++;
    pthread_cond_signal(&writer->work_ready);
    pthread_mutex_unlock(&writer->lock);
}

static bool emit_block(struct gzip_writer *writer, struct error *err)
{
    struct block *block = block_at(writer, writer->emitted++);
    pthread_mutex_lock(&writer->lock);
    while (!block->done) {
        pthread_cond_wait(&writer->block_done, &writer->lock);
    }
    block->done = false;
    pthread_mutex_unlock(&writer->lock);
    if (block->packed_len == 0) {
        return error_set(err, ERROR_SYSTEM, "the compressor failed");
    }
    size_t plain_len = TAKE_AND_SET(block->plain_len, 0);
    writer->crc = crc32_join(writer->crc, block->crc, (int64_t)plain_len);
    writer->size += (uint32_t)plain_len;
    return writer->sink(writer->arg, block->packed, block->packed_len, plain_len, err);
}

/* Emits blocks until no more than `keep` are left in the ring. */
static bool drain(struct gzip_writer *writer, size_t keep, struct error *err)
{
    bool ok = true;
    while (ok && writer->filled - writer->emitted > keep) {
        ok = emit_block(writer, err);
    }
    return ok;
}

static bool start_member(struct gzip_writer *writer, struct error *err)
{
    return writer->filled > 0 ||
           writer->sink(writer->arg, member_header, sizeof(member_header), 0, err);
}

bool gzip_write(struct gzip_writer *writer, const void *data, size_t len, struct error *err)
{
    for (size_t done = 0, step; done < len; done += step) {
        struct block *block = block_at(writer, writer->filled);
        step = MIN(len - done, BLOCK_BYTES - block->plain_len);
        memcpy(block->plain + block->plain_len, (const char *)data + done, step);
        block->plain_len += step;
        if (block->plain_len < BLOCK_BYTES) {
            break;
        }
        if (!start_member(writer, err)) {
            return false;
        }
        submit_block(writer);
        if (!drain(writer, writer->ring_len - 1, err)) {
            return false;
        }
    }
    return true;
}

bool gzip_finish(struct gzip_writer *writer, struct error *err)
{
    if (!start_member(writer, err)) {
        return false;
    }
    if (block_at(writer, writer->filled)->plain_len > 0) {
        submit_block(writer);
    }
    if (!drain(writer, 0, err)) {
        return false;
    }
    uint32_t trailer[] = {htole32(writer->crc), htole32(writer->size)};
    return writer->sink(writer->arg, empty_final_block, sizeof(empty_final_block), 0, err) &&
           writer->sink(writer->arg, trailer, sizeof(trailer), 0, err);
}

enum reader_phase { AT_START, IN_PLAIN, IN_MEMBER, AFTER_MEMBER, AT_END };

struct gzip_reader {
    int fd;
    enum reader_phase phase;
    bool drained; /* `fd` has no more */
    struct inflate_state state;
    uint8_t in[BLOCK_BYTES];
    uint8_t out[BLOCK_BYTES];
};

struct gzip_reader *gzip_reader_new(int fd)
{
    struct gzip_reader *reader = xcalloc(1, sizeof(*reader));
    reader->fd = fd;
    isal_inflate_init(&reader->state);
    reader->state.next_in = reader->in;
    return reader;
}

void gzip_reader_free(struct gzip_reader *reader)
{
    free(reader);
}

/* Keeps at least half the buffer filled, so that ISA-L sees each member's header in one piece. */
static bool refill(struct gzip_reader *reader, struct error *err)
{
    struct inflate_state *state = &reader->state;
    while (!reader->drained && state->avail_in < BLOCK_BYTES / 2) {
        if (state->next_in != reader->in) {
            state->next_in = memmove(reader->in, state->next_in, state->avail_in);
        }
        ssize_t n = TEMP_FAILURE_RETRY(
            read(reader->fd, reader->in + state->avail_in, BLOCK_BYTES - state->avail_in));
        if (n < 0) {
            return error_errno(err, errno, "read");
        }
        state->avail_in += (uint32_t)n;
        reader->drained = n == 0;
    }
    return true;
}

/* Another member may follow the first. Anything else there is padding. */
static void find_member(struct gzip_reader *reader)
{
    struct inflate_state *state = &reader->state;
    if (state->avail_in < 3 || memcmp(state->next_in, member_header, 3) != 0) {
        reader->phase = reader->phase == AT_START ? IN_PLAIN : AT_END;
        return;
    }
    isal_inflate_reset(state);
    state->crc_flag = ISAL_GZIP;
    reader->phase = IN_MEMBER;
}

static bool inflate_some(struct gzip_reader *reader, size_t *ret_len, struct error *err)
{
    struct inflate_state *state = &reader->state;
    uint32_t before = state->avail_in;
    state->next_out = reader->out;
    state->avail_out = BLOCK_BYTES;
    if (isal_inflate(state) != ISAL_DECOMP_OK) {
        return error_set(err, ERROR_CORRUPT, "the compressed data is damaged");
    }
    size_t len = BLOCK_BYTES - state->avail_out;
    if (state->block_state == ISAL_BLOCK_FINISH) {
        reader->phase = AFTER_MEMBER;
    } else if (len == 0 && state->avail_in == before) {
        return error_set(err, ERROR_CORRUPT, "the compressed data ends early");
    }
    *ret_len = len;
    return true;
}

bool gzip_read(struct gzip_reader *reader, const void **ret_data, size_t *ret_len,
               struct error *err)
{
    size_t len = 0;
    const uint8_t *data = reader->out;
    while (len == 0 && reader->phase != AT_END) {
        if (!refill(reader, err)) {
            return false;
        }
        if (reader->phase == IN_PLAIN) {
            data = reader->state.next_in;
            len = TAKE_AND_SET(reader->state.avail_in, 0);
            break;
        }
        if (reader->phase != IN_MEMBER) {
            find_member(reader);
        } else if (!inflate_some(reader, &len, err)) {
            return false;
        }
    }
    *ret_data = data;
    *ret_len = len;
    return true;
}
