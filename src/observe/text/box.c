#include "observe/text/box.h"

#include <stdbool.h>
#include <string.h>

#include "base/mem.h"

enum { STROKE_BYTES = 3 };

/* U+2500 to U+257F. */
static bool is_stroke(const char *text)
{
    return text[0] == '\xe2' && (text[1] == '\x94' || text[1] == '\x95') && text[2];
}

char *box_content(const char *line)
{
    const char *start = line + strspn(line, " ");
    if (!is_stroke(start)) {
        return NULL;
    }
    while (is_stroke(start)) {
        start += STROKE_BYTES;
    }
    start += *start == ' ';
    const char *end = strchr(start, '\0');
    while (end - start >= STROKE_BYTES && is_stroke(end - STROKE_BYTES)) {
        end -= STROKE_BYTES;
    }
    while (end > start && end[-1] == ' ') {
        end--;
    }
    return xstrndup(start, (size_t)(end - start));
}
