/* The metadata is a pickle whose classes change from one release of PyTorch to the next. The names
 * of the shards are plain strings in all of them. */
#include <inttypes.h>

#include "base/map.h"
#include "base/mem.h"
#include "formats/checkpoint.h"
#include "formats/cursor.h"

enum { MAX_SHARDS = 1000000 };

bool checkpoint_list_shards(int fd, int64_t size, struct strv *names)
{
    struct cursor file;
    cursor_init(&file, fd, size);
    SCOPED(map_done) struct map seen = {0};
    for (int byte; seen.len < MAX_SHARDS && (byte = cursor_next(&file)) >= 0;) {
        int64_t next = file.at;
        uint64_t rank;
        uint64_t number;
        if (byte != '_' || !cursor_take(&file, "_") || !cursor_decimal(&file, &rank) ||
            !cursor_take(&file, "_") || !cursor_decimal(&file, &number) ||
            !cursor_take(&file, ".distcp")) {
            file.at = next;
            continue;
        }
        SCOPED(freep) char *name = xasprintf("__%" PRIu64 "_%" PRIu64 ".distcp", rank, number);
        if (!map_has(&seen, name)) {
            map_put(&seen, name, NULL);
            strv_add(names, name);
        }
    }
    return !file.failed;
}
