#include "mirror/settle/nan_judge.h"

#include <inttypes.h>
#include <stdlib.h>

#include "mirror/naming/save_name.h"

enum {
    MAX_FAMILIES = 4096,
    FEW_VALUES = 16,
    NOISE_SHARE =
        10000, /* fewer new ones than one in this many may be a statistic that has no value */
    SMALL_SHARE = 64, /* a save with fewer values than this part of the usual says nothing */
};

void nan_judge_done(struct nan_judge *judge)
{
    map_done_with(&judge->files, free);
    free(judge->finite.items);
    free(judge->previous.items);
    *judge = (struct nan_judge){0};
}

void nan_judge_add(struct nan_judge *judge, const char *path, const struct tensor_counts *counts)
{
    free(map_remove(&judge->files, path));
    if (counts && counts->values > 0) {
        struct family_counts *file = xmalloc(sizeof(*file));
        *file = (struct family_counts){save_name_of(path).family, *counts};
        map_put(&judge->files, path, file);
    }
}

static struct tensor_counts *find(const struct families_counts *families, uint64_t family)
{
    VEC_EACH(item, families) {
        if (item->family == family) {
            return &item->counts;
        }
    }
    return NULL;
}

static struct tensor_counts *ensure(struct families_counts *families, uint64_t family)
{
    if (!find(families, family)) {
        families->len -= families->len == MAX_FAMILIES;
        VEC_PUSH(families, (struct family_counts){.family = family});
    }
    return find(families, family);
}

static void add_counts(struct tensor_counts *sum, const struct tensor_counts *more)
{
    sum->values += more->values;
    sum->nans += more->nans;
    sum->infinities += more->infinities;
}

/* Empties the judge's files into their families, and returns the sum of all. */
static struct tensor_counts sum_up(struct nan_judge *judge, struct families_counts *families)
{
    struct tensor_counts all = {0};
    MAP_EACH(item, &judge->files) {
        const struct family_counts *file = item->value;
        add_counts(ensure(families, file->family), &file->counts);
        add_counts(&all, &file->counts);
    }
    map_done_with(&judge->files, free);
    judge->usual_values = MAX(judge->usual_values, all.values);
    return all;
}

static void remember(struct families_counts *memory, const struct families_counts *families)
{
    VEC_EACH(item, families) {
        *ensure(memory, item->family) = item->counts;
    }
}

void nan_judge_trust(struct nan_judge *judge)
{
    struct families_counts families = {0};
    sum_up(judge, &families);
    remember(&judge->finite, &families);
    free(families.items);
}

/* How many of `now` in `values` are new, if their share has more than doubled. */
static int64_t jump(int64_t now, int64_t values, int64_t before, int64_t values_before)
{
    double expected = (double)before * (double)values / (double)values_before;
    return (double)now > MIN(2 * expected, (expected + (double)values) / 2)
               ? now - (int64_t)expected
               : 0;
}

static int64_t count_new(const struct nan_judge *judge, const struct family_counts *item)
{
    const struct tensor_counts *now = &item->counts;
    const struct tensor_counts *finite = find(&judge->finite, item->family);
    if (finite) {
        return jump(now->nans, now->values, finite->nans, finite->values) +
               jump(now->infinities, now->values, finite->infinities, finite->values);
    }
    /* A buffer that starts as NaNs has fewer each time. Weights that have diverged never do. */
    const struct tensor_counts *previous = find(&judge->previous, item->family);
    return 2 * now->nans >= now->values && !(previous && now->nans < previous->nans) ? now->nans
                                                                                     : 0;
}

char *nan_judge_weigh(struct nan_judge *judge, bool is_loss_nan, bool is_new_save)
{
    struct families_counts families = {0};
    const struct tensor_counts all = sum_up(judge, &families);
    int64_t added = 0;
    VEC_EACH(item, &families) {
        added += count_new(judge, item);
    }
    if (all.values > 0 && all.values >= judge->usual_values / SMALL_SHARE) {
        int64_t noise = is_loss_nan ? 0 : MAX(FEW_VALUES, all.values / NOISE_SHARE);
        judge->is_nan = added > noise || 2 * added >= all.values;
        judge->bad = judge->is_nan ? all : (struct tensor_counts){0};
        remember(judge->is_nan ? &judge->previous : &judge->finite, &families);
    } else if (judge->bad.values == 0 && is_new_save) {
        judge->is_nan = is_loss_nan;
    }
    free(families.items);
    const struct tensor_counts *bad = &judge->bad;
    if (bad->values > 0) {
        return xasprintf("%" PRId64 " of its %" PRId64 " values are NaN or infinite",
                         bad->nans + bad->infinities, bad->values);
    }
    return judge->is_nan ? xstrdup("it was made while the loss was NaN") : NULL;
}
