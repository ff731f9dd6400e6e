/* The input as each of the mirror's records, and as each kind of channel manifest. Whatever is
 * accepted must be written in a form that reads back the same. */
#include "base/path.h"
#include "formats/crc.h"
#include "fuzz.h"
#include "host/input/channel_manifest.h"
#include "mirror/multihost/pending_parts.h"
#include "mirror/naming/frameworks.h"

static void check_name(const char *path)
{
    CHECK(path_is_confined(path));
    SCOPED(save_name_done) struct save_name place = save_name_of(path, false);
    CHECK(place.save_len <= strlen(path));
    save_name_has_rank(path);
    save_name_named_rank(path);
    frameworks_serial(path);
    free(frameworks_index_of(path_base(path)));
}

static void check_manifest(const char *data, size_t len)
{
    struct error err;
    SCOPED(manifest_done) struct manifest manifest = {0};
    manifest_parse(&manifest, data, len, &err);
    MAP_EACH(item, &manifest.entries) {
        check_name(item->key);
        SCOPED(buf_done) struct buf first = {0};
        SCOPED(buf_done) struct buf second = {0};
        SCOPED(manifest_done) struct manifest again = {0};
        manifest_format_record(&first, item->key, item->value);
        CHECK_OK(manifest_parse(&again, first.data, first.len, &err));
        CHECK(manifest_get(&again, item->key));
        manifest_format_record(&second, item->key, manifest_get(&again, item->key));
        CHECK_SAME(second.data, first.data);
    }
}

static void check_pool(const json_t *json)
{
    struct error err;
    SCOPED(pending_parts_done) struct pending_parts pool = {0};
    SCOPED(pending_parts_done) struct pending_parts again = {0};
    if (!pending_parts_parse(&pool, json, &err)) {
        return;
    }
    VEC_EACH(part, &pool.parts) {
        CHECK(part->host < pool.seats.len);
        VEC_EACH(piece, &part->pieces) {
            CHECK(piece->entry.host < pool.seats.len && path_is_confined(piece->path));
        }
    }
    SCOPED_JSON json_t *first = pending_parts_format(&pool);
    CHECK_OK(pending_parts_parse(&again, first, &err));
    SCOPED_JSON json_t *second = pending_parts_format(&again);
    CHECK(json_equal(first, second));
}

static void check_head(const char *data, size_t len)
{
    struct error err;
    SCOPED(head_done) struct head head = {0};
    SCOPED(head_done) struct head again = {0};
    if (!head_parse(&head, data, len, &err)) {
        CHECK(err.kind == ERROR_CORRUPT || err.kind == ERROR_INVALID);
        return;
    }
    SCOPED(buf_done) struct buf first = {0};
    SCOPED(buf_done) struct buf second = {0};
    head_format(&head, &first);
    CHECK_OK(head_parse(&again, first.data, first.len, &err));
    head_format(&again, &second);
    CHECK(again.commit == head.commit && again.segments.len == head.segments.len);
    CHECK_SAME(second.data, first.data);
    check_pool(head.pool);
    check_manifest(buf_str(&head.recent), head.recent.len);
}

/* Gives the first line the checksum of the others. */
static void check_sealed_head(const char *data, size_t len)
{
    const char *end = memchr(data, '\n', len);
    SCOPED_JSON json_t *line = end ? json_loadb(data, (size_t)(end - data), 0, NULL) : NULL;
    if (json_object_get(line, "format")) {
        size_t rest = (size_t)(data + len - end) - 1;
        json_set_int(line, "crc32c", crc32c_add(0, end + 1, rest));
        SCOPED(buf_done) struct buf head = {0};
        manifest_add_line(&head, line);
        buf_add(&head, end + 1, rest);
        check_head(head.data, head.len);
    }
}

static void check_offer(const char *data, size_t len)
{
    struct error err;
    SCOPED(offer_done) struct offer offer = {0};
    SCOPED(offer_done) struct offer again = {0};
    if (offer_parse(&offer, data, len, &err)) {
        SCOPED(freep) char *first = offer_format(&offer);
        CHECK_OK(offer_parse(&again, first, strlen(first), &err));
        SCOPED(freep) char *second = offer_format(&again);
        CHECK_SAME(second, first);
    }
}

static void check_channel(const char *data, size_t len, const char *folder)
{
    struct error err;
    SCOPED(channel_list_done) struct channel_list list = {0};
    if (channel_manifest_parse(&list, data, len, folder, &err)) {
        VEC_EACH(piece, &list.pieces) {
            CHECK(piece->kind == PIECE_OBJECT || (folder && piece->kind == PIECE_FILE));
            CHECK(list.prefix_len < piece->len && path_is_confined(piece->text + list.prefix_len));
        }
    }
}

static void check_augmented(const char *data, size_t len, const char *folder)
{
    struct error err;
    struct strv attributes = {(char *[]){"a", "b-ref", NULL}, .len = 2};
    SCOPED(channel_list_done) struct channel_list list = {0};
    if (channel_manifest_parse_augmented(&list, data, len, folder, &attributes, &err)) {
        CHECK(list.pieces.len % attributes.len == 0);
        VEC_EACH(piece, &list.pieces) {
            CHECK(folder || piece->kind != PIECE_FILE);
            CHECK(piece->kind != PIECE_VALUE || utf8_valid(piece->text, piece->len));
        }
    }
}

static void check_as_name(const char *name)
{
    SCOPED(freep) char *escaped = manifest_escape(name);
    SCOPED(freep) char *back = manifest_unescape(escaped);
    CHECK(fuzz_is_utf8(escaped));
    CHECK_SAME(back ?: "", name);
    free(frameworks_pointer_target("checkpoint", name));
    free(frameworks_pointer_target("latest_checkpointed_iteration.txt", name));
    if (path_is_confined(name)) {
        check_name(name);
    }
}

void fuzz_one(char *data, size_t len)
{
    const char *folder = len % 2 ? "/data" : NULL;
    check_manifest(data, len);
    check_head(data, len);
    check_sealed_head(data, len);
    check_offer(data, len);
    check_channel(data, len, folder);
    check_augmented(data, len, folder);
    data[MIN(len, 256)] = '\0';
    check_as_name(data);
}
