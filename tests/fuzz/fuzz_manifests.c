/* The input as each of the mirror's records, and as each kind of channel manifest. Whatever is
 * accepted must be written in a form that reads back the same. */
#include "base/fs.h"
#include "base/path.h"
#include "base/tree.h"
#include "formats/crc.h"
#include "fuzz.h"
#include "host/input/channel_manifest.h"
#include "mirror/commit/parts_match.h"
#include "mirror/commit/run_seats.h"
#include "mirror/local/sync_state.h"
#include "mirror/naming/frameworks.h"
#include "mirror/naming/save_name.h"
#include "mirror/remote/history.h"
#include "mirror/restore/kept.h"
#include "mirror/upload/block_sums.h"

/* The mirror adds to the counts that it reads, so they must leave room. */
static bool is_count(int64_t number)
{
    return number >= 0 && number <= INT64_MAX / 2;
}

static void check_name(const char *path)
{
    CHECK(path_is_confined(path));
    const struct save_name name = save_name_of(path);
    CHECK(name.family != 0 && name.stem_len <= strlen(path));
    CHECK(name.step == SAVE_NAME_NO_STEP || is_count(name.step));
    CHECK(save_name_compare(path, path).index == SIZE_MAX);
    CHECK(save_name_number(path, (size_t)name.numbers) == -1);
    CHECK(frameworks_role(path) < ROLE_COUNT);
    free(save_name_pattern(path));
}

static char *format_record(const char *path, const struct entry *entry)
{
    SCOPED(manifest_done) struct manifest alone = {0};
    struct entry copy = entry_copy(entry);
    struct buf text = {0};
    manifest_apply(&alone, path, &copy);
    manifest_format(&alone, &text);
    return buf_take(&text);
}

static void check_records(const struct manifest *manifest)
{
    MAP_EACH(item, &manifest->entries) {
        const struct entry *entry = item->value;
        check_name(item->key);
        CHECK(entry->size >= 0 && is_count(entry->batch));
        CHECK(entry->type != ENTRY_FILE || manifest_is_record_name(entry->side));
        SCOPED(block_sums_done) struct block_sums blocks = {0};
        if (block_sums_parse(entry, &blocks)) {
            SCOPED(entry_done) struct entry anew = {0};
            block_sums_format(&blocks, &anew);
            CHECK_SAME(anew.blocks, entry->blocks);
            CHECK_SAME(anew.marks, entry->marks);
        }
        SCOPED(freep) char *first = format_record(item->key, entry);
        SCOPED(manifest_done) struct manifest again = {0};
        struct error err;
        CHECK_OK(manifest_parse(&again, first, strlen(first), &err));
        CHECK(manifest_get(&again, item->key));
        SCOPED(freep) char *second = format_record(item->key, manifest_get(&again, item->key));
        CHECK_SAME(second, first);
    }
}

/* This is the form of a journal's segment. */
static void check_manifest(const char *data, size_t len)
{
    struct error err;
    SCOPED(manifest_done) struct manifest manifest = {0};
    manifest_parse(&manifest, data, len, &err);
    check_records(&manifest);
}

static void check_journal(const struct journal *journal)
{
    VEC_EACH(ref, journal) {
        CHECK(manifest_is_record_name(ref->name));
    }
}

static void check_seat(const struct seat *seat)
{
    CHECK(is_count(seat->version) && is_count(seat->heard[0]) && is_count(seat->heard[1]));
    VEC_EACH(part, &seat->parts) {
        CHECK(is_count(part->serial) && is_count(part->batch) && is_count(part->time_ms));
        check_journal(&part->records);
    }
}

static void check_matching(const struct run *run)
{
    SCOPED(freep) size_t *counts = xcalloc(run->seats.len + 1, sizeof(*counts));
    size_t awaited;
    bool is_whole = parts_match(run, counts, &awaited);
    CHECK(awaited == SIZE_MAX || awaited < run->seats.len);
    for (size_t host = 0; is_whole && host < run->seats.len; host++) {
        CHECK(counts[host] <= run->seats.items[host].parts.len);
    }
}

static void check_numbers(const struct head *head)
{
    int64_t number = 0;
    VEC_EACH(save, &head->saves) {
        CHECK(save->number > number);
        number = save->number;
    }
    CHECK(head->last_number >= number && is_count(head->last_number));
}

/* What the next writer does with a head must cost no safe save, and give no number twice. */
static void check_history(struct head *head)
{
    const struct save *safe = history_safe(head);
    int64_t safe_number = safe ? safe->number : 0;
    check_numbers(head);
    history_prune(head);
    CHECK(!safe_number || history_safe(head)->number == safe_number);
    history_add(head, head->run.unfinished);
    run_seats_begin(head, &(struct run_plan){"j", 2, .hosts = 1, .wanted = 1}, 1);
    history_add(head, 0);
    SCOPED(head_done) struct head copy = head_copy(head);
    check_numbers(&copy);
}

static bool parse_head(struct head *head, const char *data, size_t len, struct error *err)
{
    struct manifest old_records[HEAD_OLD_SAVES] = {0};
    bool ok = head_parse(head, data, len, old_records, err);
    for (size_t i = 0; i < HEAD_OLD_SAVES; i++) {
        check_records(&old_records[i]);
        manifest_done(&old_records[i]);
    }
    return ok;
}

static void check_head(const char *data, size_t len)
{
    struct error err;
    SCOPED(head_done) struct head head = {0};
    SCOPED(head_done) struct head again = {0};
    if (!parse_head(&head, data, len, &err)) {
        CHECK(err.kind == ERROR_CORRUPT || err.kind == ERROR_INVALID);
        return;
    }
    SCOPED(buf_done) struct buf first = {0};
    SCOPED(buf_done) struct buf second = {0};
    head_format(&head, &first);
    CHECK_OK(parse_head(&again, first.data, first.len, &err));
    head_format(&again, &second);
    CHECK(head_has_same_files(&again, &head));
    CHECK_SAME(second.data, first.data);
    CHECK(is_count(head.turn) && head.run.seats.len <= HEAD_MAX_HOSTS);
    VEC_EACH(save, &head.saves) {
        check_journal(&save->journal);
    }
    VEC_EACH(seat, &head.run.seats) {
        check_seat(seat);
    }
    check_matching(&head.run);
    check_history(&head);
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

/* An offer is a seat, which the head's writer takes in. */
static void check_offer(const char *data, size_t len)
{
    SCOPED_JSON json_t *json = json_loadb(data, len, 0, NULL);
    SCOPED(seat_done) struct seat offer = {0};
    SCOPED(seat_done) struct seat again = {0};
    if (!seat_parse(&offer, json)) {
        return;
    }
    check_seat(&offer);
    SCOPED_JSON json_t *first = seat_format(&offer);
    CHECK(seat_parse(&again, first));
    SCOPED_JSON json_t *second = seat_format(&again);
    CHECK(json_equal(first, second));

    SCOPED(head_done) struct head head = {0};
    SCOPED(buf_done) struct buf text = {0};
    run_seats_begin(&head, &(struct run_plan){.hosts = 2}, 1);
    CHECK(run_seats_absorb(&head, 1, &offer) == (offer.version > 0));
    CHECK(!run_seats_absorb(&head, 1, &offer));
    check_matching(&head.run);
    head_format(&head, &text);
    check_head(text.data, text.len);
}

static void open_ledger(struct sync_state *state, const char *state_dir)
{
    struct error err;
    CHECK_OK(sync_state_open(state, state_dir, "/", "s3://bucket", &err));
    CHECK(state->is_known && state->record.script <= SEAT_FAILED);
    CHECK(state->record.hosts == 0 || state->record.host < state->record.hosts);
    CHECK(state->record.hosts <= HEAD_MAX_HOSTS && state->record.own.folders.len % 2 == 0);
    CHECK(is_count(state->record.whole.serial) && is_count(state->record.whole.batch));
    MAP_EACH(item, &state->files) {
        const struct held_file *file = item->value;
        CHECK(path_is_confined(item->key) && file->habit <= HABIT_LINGERING);
        CHECK(is_count(file->serial) && is_count(file->batch));
    }
    sync_state_flush(state);
}

/* The input follows the lines of a new ledger, the first of which has to name its folder. */
static void check_ledger(const char *data, size_t len)
{
    struct error err;
    SCOPED(freep) char *state_dir = path_join(getenv("TMPDIR") ?: "/tmp", "spotter-fuzz-XXXXXX");
    CHECK(mkdtemp(state_dir));
    SCOPED(freep) char *path = path_join(state_dir, "ledger");
    SCOPED(sync_state_done) struct sync_state state = {0};
    SCOPED(buf_done) struct buf text = {0};
    CHECK_OK(sync_state_open(&state, state_dir, "/", "s3://bucket", &err));
    sync_state_flush(&state);
    sync_state_done(&state);
    CHECK_OK(fs_read(path, SIZE_MAX / 2, &text, &err));
    buf_add(&text, data, len);
    CHECK_OK(fs_write(path, text.data, text.len, 0600, &err));

    open_ledger(&state, state_dir);
    SCOPED(freep) char *record = xstrdup(state.record_text);
    size_t files = state.files.len;
    sync_state_done(&state);
    open_ledger(&state, state_dir);
    CHECK_SAME(state.record_text, record);
    CHECK(state.files.len == files);
    CHECK_OK(tree_remove(state_dir, &err));
}

static void check_kept(const char *data, size_t len)
{
    SCOPED(kept_done) struct kept kept = {0};
    struct error err;
    kept_parse(&kept, data, len, &err);
    MAP_EACH(item, &kept.forecast.changes.entries) {
        CHECK(path_is_confined(item->key));
    }
    /* The input cannot know this boot, so nothing in it is taken on trust. */
    CHECK(kept.forecast.run == 0);
    MAP_EACH(item, &kept.files) {
        CHECK(!((const struct kept_file *)item->value)->is_sure);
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
    struct record_name origin;
    CHECK(!record_name_parse(name, &origin) || origin.serial >= 0);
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
    if (data[0] == '{') {
        check_ledger(data, len);
        check_kept(data, len);
    }
    check_channel(data, len, folder);
    check_augmented(data, len, folder);
    data[MIN(len, 256)] = '\0';
    check_as_name(data);
}
