#include "mirror/upload/reuse.h"

#include "base/log.h"
#include "base/str.h"
#include "base/utf8.h"
#include "store/transfer_patch.h"

/* Copying less than one part in this many is not worth the further requests. */
enum { SMALLEST_SHARE = 10 };

static void shared_done(struct shared_ranges *shared)
{
    free(shared->items);
}

static bool patch_from(const struct reuse_request *request, const char *from,
                       const struct stored_file *base, const struct part_plan *plan,
                       struct entry *entry, struct error *err)
{
    struct progress *progress = request->file.progress;
    struct transfer_patch patch = {from, .parts = plan->items, .count = plan->len,
                                   .source = &request->file.source};
    if (!store_head(request->store, from, progress, &patch.base, err)) {
        return false;
    }
    if (patch.base.size != base->blocks.size) {
        return error_set(err, ERROR_NOT_FOUND, "the earlier version has been replaced");
    }
    SCOPED(freep) char *side = record_name_new(request->origin);
    SCOPED(freep) char *key = records_side_key(side);
    struct store_receipt receipt;
    if (!transfer_patch(request->store, key, &patch, progress, &receipt, err)) {
        return false;
    }
    str_assign(&entry->side, side);
    entry->crc32c = receipt.crc32c;
    entry->has_crc = true;
    return true;
}

/* The base is in its side copy or at its path, and a tidy pass may be moving it either way. */
static bool patch(const struct reuse_request *request, const struct stored_file *base,
                  const struct part_plan *plan, struct entry *entry, struct error *err)
{
    SCOPED(freep) char *side = records_side_key(base->side);
    const char *places[] = {side, base->path, side};
    for (size_t i = 0; i < ARRAY_LEN(places); i++) {
        if (patch_from(request, places[i], base, plan, entry, err)) {
            return true;
        }
        if (err->kind != ERROR_NOT_FOUND && err->kind != ERROR_CONFLICT) {
            break;
        }
    }
    return false;
}

bool reuse_try(const struct reuse_request *request, struct entry *entry,
               enum reuse_outcome *ret_outcome, struct error *err)
{
    const struct new_file *file = &request->file;
    const struct stored_file *base = NULL;
    if (store_copies_parts(request->store) &&
        !stored_files_guess(request->stored, request->path, file, &base, err)) {
        return false;
    }
    if (!base) {
        *ret_outcome = REUSE_NOTHING;
        return true;
    }
    const struct block_sums *own;
    if (!file_digest_read(request->digest, file->progress, &own, err)) {
        return false;
    }
    base = stored_files_find_equal(request->stored, own) ?: base;
    SCOPED(shared_done) struct shared_ranges shared = {0};
    if (!block_match_all(&base->blocks, file, own, &shared, err)) {
        return false;
    }
    SCOPED(part_plan_done) struct part_plan plan = part_plan_make(file->size, &shared, base);
    *ret_outcome = REUSE_READ;
    if (plan.copied_bytes < file->size / SMALLEST_SHARE) {
        return true;
    }
    struct error why;
    if (patch(request, base, &plan, entry, &why)) {
        *ret_outcome = REUSE_STORED;
    } else if (why.kind == ERROR_CORRUPT) {
        SCOPED(freep) char *name = utf8_printable(request->path);
        log_warning("%s: %s; sending all of it", name, why.text);
    }
    return true;
}
