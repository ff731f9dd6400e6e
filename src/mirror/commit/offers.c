#include "mirror/commit/offers.h"

#include <inttypes.h>

#include "base/str.h"
#include "mirror/commit/run_seats.h"
#include "store/transfer.h"

enum { FORMAT = 3 };

static char *key_prefix(uint32_t run)
{
    return xasprintf(RECORDS_OFFERS "%08" PRIx32 "-", run);
}

static char *key_of(uint32_t run, size_t host)
{
    SCOPED(freep) char *prefix = key_prefix(run);
    return xasprintf("%s%zu", prefix, host);
}

bool offers_write(struct store *store, uint32_t run, size_t host, const struct seat *seat,
                  const struct store_condition *condition, struct progress *progress,
                  struct error *err)
{
    SCOPED(freep) char *key = key_of(run, host);
    SCOPED_JSON json_t *json = seat_format(seat);
    SCOPED(buf_done) struct buf text = {0};
    json_set_int(json, "format", FORMAT);
    manifest_add_line(&text, json);
    return records_write(store, key, &text, condition, progress, NULL, err);
}

bool offers_read(struct store *store, uint32_t run, size_t host, struct seat *seat,
                 struct progress *progress, struct error *err)
{
    SCOPED(freep) char *key = key_of(run, host);
    SCOPED(buf_done) struct buf text = {0};
    SCOPED_JSON json_t *json = NULL;
    if (!records_read(store, key, &text, progress, NULL, err)) {
        return false;
    }
    bool is_json = json_parse(buf_str(&text), text.len, &json, err);
    if (is_json && json_get_int(json, "format", 0) == FORMAT && seat_parse(seat, json)) {
        return true;
    }
    (void)error_set(err, ERROR_CORRUPT, "it is damaged, or another release of Spotter wrote it");
    return records_name_error(store, key, err);
}

struct offer {
    size_t host;
    char *etag;
    char *key;
    struct seat seat;
};

struct gathering {
    struct store *store;
    const struct run *run;
    const struct map *known;
    struct progress *progress;
    char *prefix;
    VEC(struct offer) offers;
};

static bool note_offer(const char *key, const struct store_object *object, void *arg,
                       struct error *err)
{
    (void)err;
    struct gathering *gathering = arg;
    int64_t host;
    if (str_to_int(str_after(key, gathering->prefix) ?: "", 0,
                   (int64_t)gathering->run->seats.len - 1, &host) &&
        !str_eq(map_get(gathering->known, key), object->etag)) {
        VEC_PUSH(&gathering->offers, (struct offer){.host = (size_t)host,
                                                    .etag = xstrdup(object->etag),
                                                    .key = xstrdup(key)});
    }
    return true;
}

static bool read_one(size_t index, void *arg, struct error *err)
{
    const struct gathering *gathering = arg;
    struct offer *offer = &gathering->offers.items[index];
    return offers_read(gathering->store, gathering->run->id, offer->host, &offer->seat,
                       gathering->progress, err) ||
           err->kind == ERROR_NOT_FOUND;
}

bool offers_gather(struct store *store, struct head *head, struct map *known, bool *has_news,
                   struct progress *progress, struct error *err)
{
    struct gathering gathering = {store, &head->run, known, progress, key_prefix(head->run.id),
                                  {0}};
    bool ok = store_list(store, gathering.prefix, note_offer, &gathering, progress, err) &&
              transfer_each(&(struct transfer_batch){store, gathering.offers.len, read_one,
                                                     .arg = &gathering},
                            err);
    VEC_EACH(offer, &gathering.offers) {
        if (ok && offer->seat.version > 0) {
            *has_news |= run_seats_absorb(head, offer->host, &offer->seat);
            free(map_put(known, offer->key, TAKE(offer->etag)));
        }
        free(offer->etag);
        free(offer->key);
        seat_done(&offer->seat);
    }
    free(gathering.offers.items);
    free(gathering.prefix);
    return ok;
}
