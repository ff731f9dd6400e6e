#include "cli/show_diagnosis.h"

#include "base/mem.h"
#include "base/utf8.h"
#include "cli/terminal.h"

static void print_heading(const char *heading)
{
    printf("\n%s%s%s\n", terminal_colour(stdout, COLOUR_DIM), heading,
           terminal_colour(stdout, COLOUR_NONE));
}

static void print_indented(const char *text)
{
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, text, "\n");
    for (size_t i = 0; i < lines.len; i++) {
        SCOPED(freep) char *line = utf8_printable(lines.items[i]);
        printf("  %s\n", line);
    }
}

static void print_section(const char *heading, const json_t *value)
{
    if (json_string_length(value) > 0) {
        print_heading(heading);
        print_indented(json_string_value(value));
    } else if (json_array_size(value) > 0) {
        print_heading(heading);
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        print_indented(json_string_value(json_array_get(value, i)) ?: "");
    }
}

void show_diagnosis(const json_t *diagnosis)
{
    print_section("From the log", json_object_get(diagnosis, "Traceback"));
    print_section("Set aside as effects", json_object_get(diagnosis, "Effects"));
    print_section("Also seen", json_object_get(diagnosis, "Others"));
    print_section("Hint", json_object_get(diagnosis, "Hint"));
}
