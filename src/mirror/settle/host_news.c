#include "mirror/settle/host_news.h"

#define BUSY_AFTER_MS (10 * SECOND_MS)

/* About this long has passed since the write that a question is about, when it is seen. */
enum { ASKING_MS = 1500 };

static void add_marks(struct seat_news *seat, struct save_tracker *tracker, bool may_be_main,
                      struct marks *marks)
{
    SCOPED(marks_done) struct marks own = save_count_marks(&tracker->count, &tracker->files);
    VEC_EACH(mark, &own) {
        marks_put(marks, mark);
    }
    SCOPED(shape_done) struct shape shape = shape_of(&tracker->files, 0);
    VEC_EACH(family, &shape.families) {
        /* Sizes vary a little, and that must not change the family. */
        if (may_be_main && marks_get(&own, family->id) &&
            family->bytes + 1 > seat->main_bytes + seat->main_bytes / 2) {
            seat->main_family = family->id;
            seat->main_bytes = family->bytes + 1;
        }
    }
}

void host_news_describe(struct host_news *news, struct settle *settle, struct part *part)
{
    struct save_tracker *tracker = &settle->tracker;
    part->batch = tracker->batch;
    if (tracker->counts_saves) {
        add_marks(&news->seat, tracker, true, &part->marks);
    }
    if (tracker->counts_saves && settle->occasional_verdict.evidence) {
        add_marks(&news->seat, &settle->occasional, tracker->count.families.len == 0, &part->marks);
    }
}

void host_news_answer(struct host_news *news, const struct settle *settle, int64_t question,
                      bool is_sending, int64_t now_ms)
{
    if (question > news->question) {
        news->question = question;
        news->question_ms = now_ms;
    }
    bool is_idle = settle_is_settled(settle) && !is_sending;
    news->idle_ms = is_idle || !news->idle_ms ? now_ms : news->idle_ms;
    if (is_idle && save_tracker_went_on(&settle->tracker, news->question_ms - ASKING_MS, now_ms)) {
        news->seat.answered = news->question;
    }
    news->seat.is_busy = now_ms - news->idle_ms >= BUSY_AFTER_MS;
}
