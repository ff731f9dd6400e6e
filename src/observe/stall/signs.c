#include "observe/stall/signs.h"

enum {
    APART_MS = 20, /* lines that come closer together, as a printed table's do, are one sign */
    PENDING_MAX = 4096,
};

void signs_done(struct signs *signs)
{
    free(signs->pending.items);
}

static void add(struct signs *signs, int64_t at_ms)
{
    size_t count = signs->pending.len;
    if (count == PENDING_MAX) {
        signs->pending.items[count - 1] = at_ms;
    } else if (count == 0 || at_ms - signs->pending.items[count - 1] >= APART_MS) {
        VEC_PUSH(&signs->pending, at_ms);
    }
}

static void note_output(struct signs *signs, int64_t now_ms)
{
    if (TAKE_AND_SET(signs->news, signs->output.news) != signs->output.news) {
        add(signs, now_ms);
    }
    if (TAKE_AND_SET(signs->retries, signs->output.retries) != signs->output.retries) {
        signs->retried_ms = now_ms;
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

void signs_add_files(struct signs *signs, int64_t wrote_ms)
{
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

/* A helper may well write on the workers' behalf, as TensorBoard's thread does. So its signs count
 * for as long as the workers move too. Where nobody is seen to write, every sign counts. */
void signs_credit(struct signs *signs, const struct signs_authors *authors,
                  struct stall_timer *stall, signs_visitor *visit, void *arg)
{
    signs->authors = *authors;
    stall_timer_active(stall, authors->active_ms);
    size_t kept = 0;
    VEC_EACH(at_ms, &signs->pending) {
        if (*at_ms > authors->known_ms) {
            signs->pending.items[kept++] = *at_ms;
        } else {
            visit(has_rival(signs, stall) ? MIN(*at_ms, authors->moved_ms) : *at_ms, arg);
            stall_timer_repeated(stall, MIN(*at_ms, authors->doubtful_ms));
        }
    }
    signs->pending.len = kept;
    if (signs->files_ms <= authors->known_ms && TAKE_AND_SET(signs->files_are_pending, false)) {
        credit_files(signs, stall, visit, arg);
    }
    visit(MIN(signs->retried_ms, authors->computed_ms), arg);
    if (signs->retried_ms <= authors->known_ms) {
        int64_t own_ms = MAX(authors->moved_ms, authors->doubtful_ms);
        stall_timer_repeated(stall, has_rival(signs, stall) ? MIN(signs->retried_ms, own_ms)
                                                            : signs->retried_ms);
    }
}

void signs_trust_pending(struct signs *signs, const struct stall_timer *stall, signs_visitor *visit,
                         void *arg)
{
    if (!has_rival(signs, stall)) {
        VEC_EACH(at_ms, &signs->pending) {
            visit(*at_ms, arg);
        }
        signs->pending.len = 0;
        visit(TAKE_AND_SET(signs->files_are_pending, false) ? signs->files_ms : 0, arg);
    }
}
