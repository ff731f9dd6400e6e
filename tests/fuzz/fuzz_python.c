/* The memory of a process that claims to be a CPython.
 *
 * An input is where its ELF file starts (8 bytes), its pid (4), and then pieces of memory: each an
 * address (8), a length (1) and that many bytes. The first inputs hold what the reader took from
 * real processes, one of each version. */
#include "fuzz.h"
#include "observe/stack/python_stacks.h"

enum { HEAD_BYTES = 12, PIECE_HEAD_BYTES = 9, READS_MAX = 30000 };

struct image {
    const uint8_t *pieces;
    size_t len;
};

/* A block that no piece touches is not mapped. */
static bool read_block(uint64_t address, void *block, void *arg)
{
    const struct image *image = arg;
    CHECK(address % REMOTE_MEMORY_BLOCK_BYTES == 0);
    memset(block, 0, REMOTE_MEMORY_BLOCK_BYTES);
    bool mapped = false;
    for (size_t at = 0; at + PIECE_HEAD_BYTES <= image->len;) {
        uint64_t start;
        memcpy(&start, image->pieces + at, sizeof(start));
        size_t len = image->pieces[at + sizeof(start)];
        at += PIECE_HEAD_BYTES;
        uint64_t offset = start - address;
        if (offset < REMOTE_MEMORY_BLOCK_BYTES) {
            size_t room = MIN(REMOTE_MEMORY_BLOCK_BYTES - offset, image->len - at);
            memcpy((uint8_t *)block + offset, image->pieces + at, MIN(len, room));
            mapped = true;
        }
        at += len;
    }
    return mapped;
}

static void check_thread(const json_t *thread)
{
    const json_t *frames = json_object_get(thread, "Frames");
    CHECK(json_array_size(frames) > 0 && json_array_size(frames) <= PYTHON_STACKS_FRAMES_MAX);
    CHECK(fuzz_is_utf8(json_get_str(thread, "Name") ?: ""));
    size_t i;
    const json_t *frame;
    json_array_foreach(frames, i, frame) {
        CHECK(fuzz_is_utf8(json_get_str(frame, "File")));
        CHECK(fuzz_is_utf8(json_get_str(frame, "Function")));
        CHECK(json_get_int(frame, "Line", -1) >= 0);
    }
}

void fuzz_one(char *data, size_t len)
{
    if (len < HEAD_BYTES) {
        return;
    }
    uint64_t start;
    pid_t pid;
    memcpy(&start, data, sizeof(start));
    memcpy(&pid, data + sizeof(start), sizeof(pid));
    struct image image = {(const uint8_t *)data + HEAD_BYTES, len - HEAD_BYTES};
    SCOPED(remote_memory_freep)
    struct remote_memory *memory = remote_memory_new(read_block, &image, READS_MAX);
    SCOPED_JSON json_t *process = json_object();
    struct python python;
    struct error err;
    bool ok = python_object_open(memory, start, &python, &err) &&
              python_stacks_read(&python, pid, process, &err);
    const json_t *threads = json_object_get(process, "Threads");
    CHECK(ok == (json_array_size(threads) > 0));
    CHECK(json_array_size(threads) <= PYTHON_STACKS_THREADS_MAX);
    for (size_t i = 0; i < json_array_size(threads); i++) {
        check_thread(json_array_get(threads, i));
    }
}
