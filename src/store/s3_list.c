/* Listing objects, and unfinished uploads. */
#include <string.h>

#include "base/str.h"
#include "base/vec.h"
#include "store/s3_driver.h"
#include "store/transfer.h"

enum { PAGES_AHEAD = 12 }; /* each takes about 2 MB while it is parsed */

static void ask_for_objects(struct bucket_call *call, const struct store *store, const char *prefix)
{
    SCOPED(freep) char *full_prefix = s3_full_key(store, prefix);
    *call = (struct bucket_call){.method = "GET", .answer_name = "ListBucketResult"};
    wire_add_param(&call->query, "list-type", "2");
    wire_add_param(&call->query, "encoding-type", "url");
    wire_add_param(&call->query, "prefix", full_prefix);
}

bool s3_check(struct store *store, struct progress *progress, struct error *err)
{
    SCOPED(bucket_call_done) struct bucket_call call = {0};
    ask_for_objects(&call, store, "");
    wire_add_param(&call.query, "max-keys", "1");
    return s3_call(store, NULL, &call, progress, err) || s3_fail(store, "cannot use", "", err);
}

/* This may look at every entry of the page, so ask once. */
static bool is_encoded(const struct xml *page)
{
    return str_eq(xml_text(page, "EncodingType"), "url");
}

/* A key in a page, as it is in the bucket; or NULL. */
static char *key_in(const struct xml *entry, const char *name, bool encoded)
{
    const char *key = xml_text(entry, name);
    return key && encoded ? wire_decode(key) : xstrdup(key);
}

static bool has_more(const struct xml *page)
{
    return str_eq(xml_text(page, "IsTruncated"), "true");
}

/* Moves `marker` on, unless the store would have us read the same page for ever. */
static bool turn_page(char **marker, const char *next, struct error *err)
{
    if (str_empty(next) || str_eq(next, *marker)) {
        return error_set(err, ERROR_INVALID, "the listing is cut short, and names no next page");
    }
    str_assign(marker, next);
    return true;
}

static bool read_entry(const struct xml *entry, struct store_object *object, struct error *err)
{
    if (!str_to_int(xml_text(entry, "Size") ?: "", 0, INT64_MAX, &object->size) ||
        !wire_parse_time(xml_text(entry, "LastModified"), &object->modified_ms)) {
        return error_set(err, ERROR_INVALID, "its size or time is missing");
    }
    /* Some stores list their folders, as empty objects with no ETag. */
    return s3_set_etag(object, xml_text(entry, "ETag"), err) || object->size == 0;
}

struct listed {
    char *key;
    struct store_object object;
};

struct page {
    VEC(struct listed) entries;
    bool has_more;
    char *token; /* of the next page */
};

static void page_done(struct page *page)
{
    VEC_EACH(entry, &page->entries) {
        free(entry->key);
    }
    free(page->entries.items);
    free(page->token);
    *page = (struct page){0};
}

struct listing {
    struct store *store;
    const char *prefix;
    const struct strv *marks;
    struct progress *progress;

    /* Pages that were asked for on a guess: `ahead[i]` follows mark `first_ahead + i - 1`. */
    struct page ahead[PAGES_AHEAD];
    size_t first_ahead;
    size_t next_ahead; /* the first that has not been asked for */
};

static void listing_done(struct listing *listing)
{
    for (size_t i = 0; i < PAGES_AHEAD; i++) {
        page_done(&listing->ahead[i]);
    }
}

static bool read_page(const struct listing *listing, const struct xml *answer, struct page *page,
                      struct error *err)
{
    bool encoded = is_encoded(answer);
    XML_EACH(entry, answer, "Contents") {
        SCOPED(freep) char *full_key = key_in(entry, "Key", encoded);
        struct store_object object = {0};
        if (!full_key) {
            (void)error_set(err, ERROR_INVALID, "the key '%s' cannot be a file name",
                            xml_text(entry, "Key") ?: "");
            return s3_fail(listing->store, "list", listing->prefix, err);
        }
        const char *key = str_after(full_key, s3_of(listing->store)->prefix);
        if (!key || !str_starts(key, listing->prefix)) {
            continue;
        }
        if (!read_entry(entry, &object, err)) {
            return s3_fail(listing->store, "list", key, err);
        }
        VEC_PUSH(&page->entries, (struct listed){xstrdup(key), object});
    }
    page->has_more = has_more(answer);
    page->token = xstrdup(xml_text(answer, "NextContinuationToken"));
    return true;
}

/* The first page, or with a `value` the one that the parameter `name` asks for. */
static bool get_page(const struct listing *listing, const char *name, const char *value,
                     struct page *page, struct error *err)
{
    SCOPED(bucket_call_done) struct bucket_call call = {0};
    ask_for_objects(&call, listing->store, listing->prefix);
    if (value) {
        wire_add_param(&call.query, name, value);
    }
    if (listing->marks->len > 0) {
        wire_add_param(&call.query, "max-keys", "1000");
    }
    page_done(page);
    return s3_call(listing->store, NULL, &call, listing->progress, err)
               ? read_page(listing, call.answer, page, err)
               : s3_fail(listing->store, "list", listing->prefix, err);
}

/* Only the first page is needed. A store need not know "start-after". */
static bool get_page_ahead(size_t index, void *arg, struct error *err)
{
    struct listing *listing = arg;
    size_t number = listing->first_ahead + index;
    SCOPED(freep)
    char *mark = number > 0 ? s3_full_key(listing->store, listing->marks->items[number - 1]) : NULL;
    if (get_page(listing, "start-after", mark, &listing->ahead[index], err)) {
        return true;
    }
    page_done(&listing->ahead[index]);
    return number > 0;
}

static bool look_ahead(struct listing *listing, struct error *err)
{
    size_t count = MIN(listing->marks->len + 1 - listing->next_ahead, PAGES_AHEAD);
    listing_done(listing);
    listing->first_ahead = listing->next_ahead;
    listing->next_ahead += count;
    return transfer_each(&(struct transfer_batch){NULL, count, get_page_ahead, .arg = listing},
                         err);
}

/* Moves on to a page from ahead that goes on from `page`, and gives the place of its first new
 * entry; or 0. The proof is that it holds the last key of `page`, so the store may have any order.
 */
static size_t join_page_ahead(struct listing *listing, struct page *page)
{
    if (page->entries.len == 0) {
        return 0;
    }
    const char *last = page->entries.items[page->entries.len - 1].key;
    const struct strv *marks = listing->marks;
    struct error ignored;
    if (listing->next_ahead <= marks->len &&
        strcmp(marks->items[listing->next_ahead - 1], last) < 0) {
        look_ahead(listing, &ignored);
    }
    for (struct page *ahead = listing->ahead; ahead < listing->ahead + PAGES_AHEAD; ahead++) {
        for (size_t i = 0; i < ahead->entries.len; i++) {
            if (str_eq(ahead->entries.items[i].key, last)) {
                page_done(page);
                *page = TAKE_AND_SET(*ahead, (struct page){0});
                return i + 1;
            }
        }
    }
    return 0;
}

bool s3_list_again(struct store *store, const char *prefix, const struct strv *marks,
                   store_visitor *visit, void *arg, struct progress *progress, struct error *err)
{
    SCOPED(listing_done) struct listing listing = {store, prefix, marks, .progress = progress};
    if (!look_ahead(&listing, err)) {
        return false;
    }
    SCOPED(page_done) struct page page = TAKE_AND_SET(listing.ahead[0], (struct page){0});
    SCOPED(freep) char *token = NULL;
    for (size_t first = 0;;) {
        for (size_t i = first; i < page.entries.len; i++) {
            if (!visit(page.entries.items[i].key, &page.entries.items[i].object, arg, err)) {
                return false;
            }
        }
        if (!page.has_more) {
            return true;
        }
        first = join_page_ahead(&listing, &page);
        if (first == 0 && !turn_page(&token, page.token, err)) {
            return s3_fail(store, "list", prefix, err);
        }
        if (first == 0 && !get_page(&listing, "continuation-token", token, &page, err)) {
            return false;
        }
    }
}

bool s3_list(struct store *store, const char *prefix, store_visitor *visit, void *arg,
             struct progress *progress, struct error *err)
{
    return s3_list_again(store, prefix, &(struct strv){0}, visit, arg, progress, err);
}

static bool abort_upload(struct store *store, const char *only, const char *full_key,
                         const char *id, struct progress *progress, struct error *err)
{
    const char *key = str_after(full_key ?: "", s3_of(store)->prefix);
    if (str_empty(key) || str_empty(id) || (only && !str_eq(key, only))) {
        return true;
    }
    SCOPED(bucket_call_done) struct bucket_call call = {.method = "DELETE"};
    wire_add_param(&call.query, "uploadId", id);
    return s3_call(store, key, &call, progress, err) || call.response.status == 404;
}

static bool abort_page(struct store *store, const char *only, const struct xml *page, size_t *found,
                       struct progress *progress, struct error *err)
{
    bool encoded = is_encoded(page);
    XML_EACH(entry, page, "Upload") {
        SCOPED(freep) char *decoded = key_in(entry, "Key", encoded);
        const char *literal = xml_text(entry, "Key"); /* SeaweedFS only claims to encode these */
        const char *id = xml_text(entry, "UploadId");
        if (!abort_upload(store, only, decoded, id, progress, err) ||
            (!str_eq(literal, decoded) && !abort_upload(store, only, literal, id, progress, err))) {
            return false;
        }
        ++*found;
    }
    return true;
}

/* The uploads of the key `only`, or for NULL all below the root. */
static bool abort_listed(struct store *store, const char *only, size_t *found,
                         struct progress *progress, struct error *err)
{
    SCOPED(freep) char *full_prefix = s3_full_key(store, only ?: "");
    SCOPED(freep) char *markers = NULL;
    for (;;) {
        SCOPED(bucket_call_done)
        struct bucket_call call = {.method = "GET", .answer_name = "ListMultipartUploadsResult"};
        buf_add_str(&call.query, markers ?: "");
        wire_add_param(&call.query, "uploads", "");
        wire_add_param(&call.query, "encoding-type", "url");
        wire_add_param(&call.query, "prefix", full_prefix);
        if (!s3_call(store, NULL, &call, progress, err) ||
            !abort_page(store, only, call.answer, found, progress, err)) {
            return false;
        }
        if (!has_more(call.answer)) {
            return true;
        }
        SCOPED(freep)
        char *next_key = key_in(call.answer, "NextKeyMarker", is_encoded(call.answer));
        SCOPED(buf_done) struct buf next = {0};
        wire_add_param(&next, "key-marker", next_key ?: "");
        wire_add_param(&next, "upload-id-marker",
                       xml_text(call.answer, "NextUploadIdMarker") ?: "");
        if (!turn_page(&markers, next.data, err)) {
            return false;
        }
    }
}

bool s3_abort_uploads(struct store *store, const struct strv *keys, struct progress *progress,
                      struct error *err)
{
    size_t found = 0;
    bool ok = abort_listed(store, NULL, &found, progress, err);
    /* MinIO lists only the uploads of a whole key. */
    if (found == 0) {
        VEC_EACH(key, keys) {
            ok = ok && abort_listed(store, *key, &found, progress, err);
        }
    }
    return ok || s3_fail(store, "clear unfinished uploads in", "", err);
}

bool s3_abort_key(struct store *store, const char *key, struct progress *progress,
                  struct error *err)
{
    return abort_listed(store, key, &(size_t){0}, progress, err) ||
           s3_fail(store, "clear unfinished uploads of", key, err);
}
