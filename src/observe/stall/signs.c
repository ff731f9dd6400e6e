#include "observe/stall/signs.h"

enum {
    APART_MS = 20, /* lines that come closer together, as a printed table's do, are one sign */
    PENDING_MAX = 4096,
};

void signs_done(struct signs *signs)
{
    free(signs->pending.items);
}

static void add(struct signs *signs, int64_t at_ms, bool is_of_training)
{
    struct signs_pending sign = {at_ms, is_of_training};
    size_t count = signs->pending.len;
    if (count == PENDING_MAX) {
        signs->pending.items[count - 1] = sign;
    } else if (count == 0 || at_ms - signs->pending.items[count - 1].at_ms >= APART_MS) {
        VEC_PUSH(&signs->pending, sign);
    } else {
        signs->pending.items[count - 1].is_of_training |= is_of_training;
    }
}

static void note_output(struct signs *signs, int64_t now_ms)
{
    for (enum output_grade grade = 0; grade < OUTPUT_GRADES; grade++) {
        uint64_t count = signs->output.counts[grade];
        if (TAKE_AND_SET(signs->counts[grade], count) != count) {
            signs->last_ms[grade] = now_ms;
            if (grade >= OUTPUT_NEWS) {
                add(signs, now_ms, grade == OUTPUT_TRAINING);
            }
        }
    }
}

void signs_add_output(struct signs *signs, int fd, const char *data, size_t len, int64_t now_ms,
                      int64_t wall_ms)
{
    output_progress_add(&signs->output, fd, data, len, wall_ms);
    signs->printed_ms = now_ms;
    note_output(signs, now_ms);
}

void signs_collect(struct signs *signs, int64_t now_ms, int64_t wall_ms)
{
    output_progress_take(&signs->output, wall_ms);
    note_output(signs, now_ms);
}

void signs_add_files(struct signs *signs, int64_t wrote_ms, int64_t repeated_ms)
{
    signs->last_ms[OUTPUT_REPEAT] = MAX(signs->last_ms[OUTPUT_REPEAT], repeated_ms);
    signs->files_are_pending |= TAKE_AND_SET(signs->files_ms, wrote_ms) != wrote_ms;
}

bool signs_are_pending(const struct signs *signs)
{
    return signs->pending.len > 0 || signs->files_are_pending;
}

static bool has_rival(const struct signs *signs, const struct stall_timer *stall)
{
    return signs->authors.helper_wrote_ms > stall->progress_ms;
}

/* A worker that only repeats itself writes too, and a tracker copies that into its own files. So
 * after output that was no progress, a write is no proof that the files are the worker's. */
static void credit_files(const struct signs *signs, struct stall_timer *stall, signs_visitor *visit,
                         void *arg)
{
    const struct signs_authors *authors = &signs->authors;
    bool repeats = signs->printed_ms > stall->progress_ms + APART_MS;
    int64_t own_ms = repeats ? authors->computed_ms : authors->moved_ms;
    visit(has_rival(signs, stall) ? MIN(signs->files_ms, own_ms) : signs->files_ms, arg);
    stall_timer_repeated(stall, MIN(signs->files_ms, MAX(authors->moved_ms, authors->doubtful_ms)));
}

/* A line that is no news is progress only while the workers compute. Otherwise it puts the report
 * off: a repeat if it is a worker's, and a retry if it may be. */
static void credit_repeats(const struct signs *signs, struct stall_timer *stall,
                           signs_visitor *visit, void *arg)
{
    const struct signs_authors *authors = &signs->authors;
    int64_t repeat_ms = signs->last_ms[OUTPUT_REPEAT];
    int64_t retry_ms = signs->last_ms[OUTPUT_RETRY];
    visit(MIN(MAX(repeat_ms, retry_ms), authors->computed_ms), arg);
    if (has_rival(signs, stall)) {
        repeat_ms = MIN(repeat_ms, authors->moved_ms);
        retry_ms = MIN(retry_ms, MAX(authors->moved_ms, authors->doubtful_ms));
    }
    stall_timer_repeated(stall, repeat_ms <= authors->known_ms ? repeat_ms : 0);
    stall_timer_repeated(stall, retry_ms <= authors->known_ms ? retry_ms : 0);
}

/* A helper may well write on the workers' behalf, as TensorBoard's thread does. So its signs count
 * for as long as the workers move too. Where nobody is seen to write, every sign counts. A new step
 * or loss raises its author by one rank, from doubtful to worker and from helper to doubtful. */
static void credit_news(const struct signs *signs, const struct signs_pending *sign,
                        struct stall_timer *stall, signs_visitor *visit, void *arg)
{
    const struct signs_authors *authors = &signs->authors;
    int64_t own_ms = MAX(authors->moved_ms, sign->is_of_training ? authors->doubtful_ms : 0);
    visit(has_rival(signs, stall) ? MIN(sign->at_ms, own_ms) : sign->at_ms, arg);
    stall_timer_repeated(stall, sign->is_of_training ? sign->at_ms
                                                     : MIN(sign->at_ms, authors->doubtful_ms));
}

void signs_credit(struct signs *signs, const struct signs_authors *authors,
                  struct stall_timer *stall, signs_visitor *visit, void *arg)
{
    signs->authors = *authors;
    stall_timer_active(stall, authors->active_ms);
    stall_timer_repeated(stall, authors->stirred_ms);
    size_t kept = 0;
    VEC_EACH(sign, &signs->pending) {
        if (sign->at_ms > authors->known_ms) {
            signs->pending.items[kept++] = *sign;
        } else {
            credit_news(signs, sign, stall, visit, arg);
        }
    }
    signs->pending.len = kept;
    if (signs->files_ms <= authors->known_ms && TAKE_AND_SET(signs->files_are_pending, false)) {
        credit_files(signs, stall, visit, arg);
    }
    credit_repeats(signs, stall, visit, arg);
}

void signs_trust_pending(struct signs *signs, const struct stall_timer *stall, signs_visitor *visit,
                         void *arg)
{
    if (!has_rival(signs, stall)) {
        VEC_EACH(sign, &signs->pending) {
            visit(sign->at_ms, arg);
        }
        signs->pending.len = 0;
        visit(TAKE_AND_SET(signs->files_are_pending, false) ? signs->files_ms : 0, arg);
    }
}
