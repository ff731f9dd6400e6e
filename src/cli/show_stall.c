#include "cli/show_stall.h"

#include "base/clock.h"
#include "base/units.h"
#include "base/vec.h"
#include "cli/terminal.h"
#include "observe/stall/stall_report.h"

void show_stacks(const json_t *report, const char *indent)
{
    SCOPED(strv_done) struct strv lines = {0};
    stall_report_lines(report, &lines);
    VEC_EACH(line, &lines) {
        printf("%s%s\n", indent, *line);
    }
}

void show_stall(const json_t *stall)
{
    if (!json_get_str(stall, "Summary")) {
        return;
    }
    printf("\n%s%s%s\n", terminal_colour(stdout, COLOUR_YELLOW), json_get_str(stall, "Summary"),
           terminal_colour(stdout, COLOUR_NONE));
    printf("  last progress at %s; the limit was %s\n",
           units_date(json_get_ms(stall, "LastProgressTime")).text,
           units_time(json_get_ms(stall, "LimitSeconds")).text);
    show_stacks(stall, "  ");
}
