#include "cli/meter.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "cli/terminal.h"

enum { QUIET_MS = 1000, LINE_EVERY_MS = 10000, BAR_MIN = 5, BAR_MAX = 30 };

/* The bar leaves room for these, so that it keeps its width while they change. */
#define WIDEST_FIGURES "1023 MiB of 1023 MiB, 1023 KiB/s, 23h59m left"

static void describe(struct buf *out, int64_t done, int64_t total, int64_t per_second)
{
    buf_add_str(out, units_size(done).text);
    if (total > 0) {
        buf_printf(out, " of %s", units_size(total).text);
    }
    buf_printf(out, ", %s/s", units_size(per_second).text);
    if (total > done && per_second > 0) {
        buf_printf(out, ", %s left", units_time(((total - done) / per_second + 1) * 1000).text);
    }
}

static void draw(const char *label, int64_t done, int64_t total, const char *figures)
{
    SCOPED(buf_done) struct buf line = {0};
    buf_printf(&line, "%s ", label);
    int columns = terminal_width(stderr) - 1;
    int width = MIN(columns - (int)(line.len + strlen(WIDEST_FIGURES)) - 3, BAR_MAX);
    if (total > 0 && width >= BAR_MIN) {
        buf_add_char(&line, '[');
        for (int i = 0; i < width; i++) {
            buf_add_char(&line, i < done * width / total ? '#' : '-');
        }
        buf_add_str(&line, "] ");
    }
    buf_add_str(&line, figures);
    fprintf(stderr, "\r%.*s\033[K", columns, line.data);
}

void meter_update(struct meter *meter, const char *label, int64_t done_bytes, int64_t total_bytes)
{
    int64_t now_ms = clock_now_ms();
    if (strncmp(label, meter->label, sizeof(meter->label) - 1) != 0) {
        meter_erase(meter);
        *meter = (struct meter){.began_ms = now_ms, .began_bytes = done_bytes};
        snprintf(meter->label, sizeof(meter->label), "%s", label);
    }
    bool live = terminal_is_live(stderr);
    int64_t elapsed_ms = now_ms - meter->began_ms;
    if (elapsed_ms < QUIET_MS || (!live && now_ms - meter->shown_ms < LINE_EVERY_MS)) {
        return;
    }
    SCOPED(buf_done) struct buf figures = {0};
    describe(&figures, done_bytes, total_bytes,
             MAX(done_bytes - meter->began_bytes, 0) * SECOND_MS / elapsed_ms);
    if (live) {
        draw(label, done_bytes, total_bytes, figures.data);
    } else {
        log_info("%s: %s", label, figures.data);
    }
    meter->shown_ms = now_ms;
    meter->drawn = live;
}

void meter_erase(struct meter *meter)
{
    if (TAKE_AND_SET(meter->drawn, false)) {
        fputs("\r\033[K", stderr);
    }
}
