#include "host/watchdog/stall_log.h"

#include "base/log.h"
#include "base/units.h"
#include "base/vec.h"

struct stall_facts stall_log_facts(const struct stall_timer *stall, enum stall_verdict verdict,
                                   bool spinning)
{
    int64_t wall_ms = clock_wall_ms();
    return (struct stall_facts){
        .activity = verdict == STALL_BUSY        ? STALL_ACTIVITY_BUSY
                    : verdict == STALL_REPEATING ? STALL_ACTIVITY_REPEATING
                    : spinning                   ? STALL_ACTIVITY_SPINNING
                                                 : STALL_ACTIVITY_IDLE,
        .progress_wall_ms = wall_ms - (clock_now_ms() - stall->progress_ms),
        .detected_wall_ms = wall_ms,
        .limit_ms = stall_timer_limit_ms(stall),
    };
}

void stall_log_log(const json_t *report, bool ends)
{
    SCOPED(strv_done) struct strv lines = {0};
    stall_report_lines(report, &lines);
    log_warning("%s", json_get_str(report, "Summary"));
    VEC_EACH(line, &lines) {
        log_info("  %s", *line);
    }
    if (ends) {
        log_info("ending the stalled script");
    }
}

bool stall_log_note_progress(struct stall_timer *stall, int64_t at_ms)
{
    int64_t silence_ms = stall_timer_progress(stall, at_ms);
    if (silence_ms > 0) {
        log_info("recovered: progress again after %s", units_time(silence_ms).text);
    }
    return silence_ms > 0;
}
