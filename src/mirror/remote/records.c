#include "mirror/remote/records.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/mem.h"
#include "base/random.h"

bool records_read(struct store *store, const char *key, struct buf *text, struct progress *progress,
                  struct store_object *ret_object, struct error *err)
{
    bool ok = store_read(store, key, RECORDS_MAX_BYTES, text, progress, ret_object, err);
    progress->done_bytes -= (int64_t)text->len;
    return ok;
}

bool records_write(struct store *store, const char *key, const struct buf *text,
                   const struct store_condition *condition, struct progress *progress,
                   struct store_object *ret_object, struct error *err)
{
    bool ok =
        store_write(store, key, buf_str(text), text->len, condition, progress, ret_object, err);
    progress->done_bytes -= ok ? (int64_t)text->len : 0;
    return ok;
}

char *records_side_key(const char *name)
{
    return xasprintf(RECORDS_SIDE "%s", name);
}

bool records_name_error(const struct store *store, const char *key, struct error *err)
{
    SCOPED(freep) char *location = store_locate(store, key);
    return error_wrap(err, "%s", location);
}

int64_t records_get_count(const json_t *object, const char *key)
{
    return MIN(MAX(json_get_int(object, key, 0), 0), INT64_MAX / 2);
}

static _Atomic uint64_t next_name;

static void choose_first_name(void)
{
    next_name = random_number() >> 17;
}

char *record_name_new(struct record_name origin)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_first_name);
    return xasprintf("%08" PRIx32 "-%" PRIx32 "-%" PRIx64 "-%" PRIx64, origin.run, origin.host,
                     origin.serial, next_name++);
}

bool record_name_parse(const char *name, struct record_name *ret_origin)
{
    uint64_t numbers[3];
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        char *end;
        numbers[i] = strtoull(name, &end, 16);
        if (*end != '-' || numbers[i] > INT64_MAX) {
            return false;
        }
        name = end + 1;
    }
    *ret_origin =
        (struct record_name){(uint32_t)numbers[0], (uint32_t)numbers[1], (int64_t)numbers[2]};
    return true;
}
