#include "mirror/place.h"

#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "mirror/layouts.h"

#define DIGITS "0123456789"

static const char before_rank[] = "*rank|*shard|*part|*worker|*node|*host|*algo|*proc|*gpu|*-of"
                                  "|rng_state|random_states";
static const char step_words[] = "*step*|*epoch*|*iter*";
static const char save_words[] = "*checkpoint*|*ckpt*|*save*|*snap*";
static const char per_rank[] = "*rng_state_[0-9]*|*random_states_[0-9]*|*zero_pp_rank_[0-9]*";
static const char ranked[] = "*rank[0-9]*|*rank[-_=.][0-9]*";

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
    return layouts_match(before_rank, before) || str_starts(after, "-of-");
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
enum evidence { NO_STEP, FILE_OF_TWO_NUMBERS, FILE_OF_RANK, ANY_FOLDER, NAMED_FILE, NAMED_FOLDER };

static enum evidence weigh(const char *name, bool is_folder)
{
    SCOPED(masks_done) struct masks masks = mask(name, false);
    if (masks.steps == 0) {
        return NO_STEP;
    }
    bool says_step = layouts_match(step_words, name);
    bool says_save = layouts_match(save_words, name);
    if (is_folder) {
        return says_step || says_save ? NAMED_FOLDER : ANY_FOLDER;
    }
    if (says_step || masks.ranks > 0) {
        return says_step || says_save ? NAMED_FILE : FILE_OF_RANK;
    }
    return masks.steps > 1 && layouts_serial(name) ? FILE_OF_TWO_NUMBERS : NO_STEP;
}

struct place place_of(const char *path, bool is_folder)
{
    enum evidence best = NO_STEP;
    const char *start = NULL;
    size_t len = 0;
    for (const char *at = path; *at; at += *at == '/') {
        SCOPED(freep) char *name = xstrndup(at, strcspn(at, "/"));
        enum evidence evidence = weigh(name, is_folder || at[strlen(name)]);
        if (evidence > best || (evidence == best && best == ANY_FOLDER)) {
            best = evidence;
            start = at;
            len = strlen(name);
        }
        at += strlen(name);
    }
    struct place place = {.shape = layouts_shape(path)};
    if (!start) {
        const char *slash = strrchr(place.shape, '/');
        place.save = is_folder
                         ? xasprintf("%s/", place.shape)
                         : xstrndup(place.shape, slash ? (size_t)(slash - place.shape) + 1 : 0);
        place.series = xstrdup(place.save);
        place.role = xstrdup(path);
        return place;
    }
    SCOPED(freep) char *above = xstrndup(path, (size_t)(start - path));
    SCOPED(freep) char *above_shape = layouts_shape(above);
    SCOPED(freep) char *name = xstrndup(start, len);
    SCOPED(masks_done) struct masks masks = mask(name, best == FILE_OF_TWO_NUMBERS);
    place.save = xasprintf("%s%s", above_shape, buf_str(&masks.no_ranks));
    place.series = layouts_shape(place.save);
    place.role = xasprintf("%s%s%s", above, buf_str(&masks.no_steps), start + len);
    place.save_len = strlen(above) + len;
    return place;
}

void place_done(struct place *place)
{
    free(place->save);
    free(place->series);
    free(place->role);
    free(place->shape);
    *place = (struct place){0};
}

bool place_has_rank(const char *path)
{
    SCOPED(place_done) struct place place = place_of(path, false);
    return !str_eq(place.role, place.shape);
}

bool place_is_per_rank(const char *path)
{
    /* DeepSpeed and Megatron count model-parallel ranks so, of which there is often just one. */
    return layouts_match(per_rank, path) ||
           (layouts_match(ranked, path) && !strstr(path, "mp_rank"));
}
