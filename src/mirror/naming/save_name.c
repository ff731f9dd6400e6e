#include "mirror/naming/save_name.h"

#include <string.h>

#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "mirror/naming/frameworks.h"

#define DIGITS "0123456789"

static const char before_rank[] = "*rank|*shard|*part|*worker|*node|*host|*algo|*proc|*gpu|*-of"
                                  "|rng_state|random_states";
static const char step_words[] = "*step*|*epoch*|*iter*";
static const char save_words[] = "*checkpoint*|*ckpt*|*save*|*snap*";
static const char per_rank[] = "*rng_state_[0-9]*|*random_states_[0-9]*|*zero_pp_rank_[0-9]*";

/* A name in two versions, each with "#" for one kind of number. */
struct masks {
    struct buf no_ranks;
    struct buf no_steps;
    int ranks;
    int steps;
};

static void masks_done(struct masks *masks)
{
    buf_done(&masks->no_ranks);
    buf_done(&masks->no_steps);
}

static bool is_rank(const char *name, const char *number, const char *after)
{
    while (number > name && strchr("-_=.", number[-1])) {
        number--;
    }
    SCOPED(freep) char *before = xstrndup(name, (size_t)(number - name));
    return frameworks_match(before_rank, before) || str_starts(after, "-of-");
}

static struct masks mask(const char *name, bool last_is_rank)
{
    struct masks masks = {0};
    for (const char *at = name; *at;) {
        size_t digits = strspn(at, DIGITS);
        const char *after = at + MAX(digits, 1);
        bool rank =
            digits > 0 && (is_rank(name, at, after) || (last_is_rank && !strpbrk(after, DIGITS)));
        bool step = digits > 0 && !rank;
        buf_add(&masks.no_ranks, rank ? "#" : at, step ? digits : 1);
        buf_add(&masks.no_steps, step ? "#" : at, rank ? digits : 1);
        masks.ranks += rank;
        masks.steps += step;
        at = after;
    }
    return masks;
}

/* How sure it is that a name's number counts saves. */
enum oom_and_disk {
    NO_STEP,
    FILE_OF_TWO_NUMBERS,
    FILE_OF_RANK,
    ANY_FOLDER,
    NAMED_FILE,
    NAMED_FOLDER
};

static enum oom_and_disk weigh(const char *name, bool is_folder)
{
    SCOPED(masks_done) struct masks masks = mask(name, false);
    if (masks.steps == 0) {
        return NO_STEP;
    }
    bool says_step = frameworks_match(step_words, name);
    bool says_save = frameworks_match(save_words, name);
    if (is_folder) {
        return says_step || says_save ? NAMED_FOLDER : ANY_FOLDER;
    }
    if (says_step || masks.ranks > 0) {
        return says_step || says_save ? NAMED_FILE : FILE_OF_RANK;
    }
    return masks.steps > 1 && frameworks_serial(name) ? FILE_OF_TWO_NUMBERS : NO_STEP;
}

/* Other numbers than ranks tell runs apart, as in "fold1/step-20" and "fold2/step-20". */
static void mask_above(const char *path, const char *end, struct buf *out, bool *ret_guessed)
{
    for (size_t len; path < end; path += len + 1) {
        len = strcspn(path, "/");
        SCOPED(freep) char *name = xstrndup(path, len);
        bool is_bare = strspn(name, DIGITS) == len;
        SCOPED(masks_done) struct masks masks = mask(name, is_bare);
        buf_printf(out, "%s/", buf_str(&masks.no_ranks));
        *ret_guessed |= is_bare;
    }
}

char *save_name_series(const char *save)
{
    SCOPED(freep) char *shape = frameworks_shape(path_base(save));
    return xasprintf("%.*s%s", (int)(path_base(save) - save), save, shape);
}

struct save_name save_name_of(const char *path, bool is_folder)
{
    enum oom_and_disk best = NO_STEP;
    const char *start = NULL;
    size_t len = 0;
    for (const char *at = path; *at; at += *at == '/') {
        SCOPED(freep) char *name = xstrndup(at, strcspn(at, "/"));
        enum oom_and_disk evidence = weigh(name, is_folder || at[strlen(name)]);
        if (evidence > best || (evidence == best && best == ANY_FOLDER)) {
            best = evidence;
            start = at;
            len = strlen(name);
        }
        at += strlen(name);
    }
    struct save_name place = {.shape = frameworks_shape(path)};
    if (!start) {
        const char *slash = strrchr(place.shape, '/');
        place.save = is_folder
                         ? xasprintf("%s/", place.shape)
                         : xstrndup(place.shape, slash ? (size_t)(slash - place.shape) + 1 : 0);
        place.series = xstrdup(place.save);
        place.role = xstrdup(path);
        return place;
    }
    place.is_guess = best == FILE_OF_TWO_NUMBERS;
    SCOPED(buf_done) struct buf above = {0};
    mask_above(path, start, &above, &place.is_guess);
    SCOPED(freep) char *name = xstrndup(start, len);
    SCOPED(masks_done) struct masks masks = mask(name, best == FILE_OF_TWO_NUMBERS);
    place.save = xasprintf("%s%s", buf_str(&above), buf_str(&masks.no_ranks));
    place.series = save_name_series(place.save);
    place.role =
        xasprintf("%.*s%s%s", (int)(start - path), path, buf_str(&masks.no_steps), start + len);
    place.save_len = (size_t)(start - path) + len;
    return place;
}

void save_name_done(struct save_name *place)
{
    free(place->save);
    free(place->series);
    free(place->role);
    free(place->shape);
    *place = (struct save_name){0};
}

bool save_name_has_rank(const char *path)
{
    SCOPED(save_name_done) struct save_name place = save_name_of(path, false);
    return !str_eq(place.role, place.shape);
}

bool save_name_is_per_rank(const char *path)
{
    return frameworks_match(per_rank, path);
}

long save_name_named_rank(const char *path)
{
    long rank = -1;
    /* DeepSpeed and Megatron count model-parallel ranks so, of which there is often just one. */
    for (const char *at = strstr(path, "mp_rank") ? "" : path; (at = strstr(at, "rank"));) {
        at += strlen("rank");
        at += strspn(at, "-_=.");
        rank = strspn(at, DIGITS) > 0 ? strtol(at, NULL, 10) : rank;
    }
    return rank;
}
