#include "observe/failure/log_record.h"

#include <ctype.h>
#include <string.h>

#include "base/json.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/strv.h"
#include "base/vec.h"

static enum log_record_level level_named(const char *name)
{
    static const struct {
        const char *start;
        enum log_record_level level;
    } levels[] = {
        {"trace", LOG_RECORD_HARMLESS}, {"debug", LOG_RECORD_HARMLESS},
        {"info", LOG_RECORD_HARMLESS},  {"notice", LOG_RECORD_HARMLESS},
        {"warn", LOG_RECORD_HARMLESS},  {"err", LOG_RECORD_ERROR},
        {"crit", LOG_RECORD_ERROR},     {"fatal", LOG_RECORD_FATAL},
        {"panic", LOG_RECORD_FATAL},
    };
    for (size_t i = 0; i < ARRAY_LEN(levels); i++) {
        if (strncasecmp(name, levels[i].start, strlen(levels[i].start)) == 0) {
            return levels[i].level;
        }
    }
    return LOG_RECORD_NONE;
}

enum log_record_level log_record_level(const char *line)
{
    static const char *const keys[] = {"level", "levelname", "severity", "lvl"};
    /* A sentence such as "Error: unknown level=info" is no record. */
    bool is_record = *line == '{' || line[strcspn(line, "= ")] == '=';
    for (size_t i = 0; is_record && i < ARRAY_LEN(keys); i++) {
        for (const char *at = line; (at = strstr(at, keys[i])); at++) {
            const char *after = at + strlen(keys[i]);
            size_t joint = strspn(after, "\"':= ");
            bool is_key = (at == line || strchr("\"' .", at[-1])) && strcspn(after, ":=") < joint;
            enum log_record_level level = is_key ? level_named(after + joint) : LOG_RECORD_NONE;
            if (level != LOG_RECORD_NONE) {
                return level;
            }
        }
    }
    return LOG_RECORD_NONE;
}

static const char *first_text(const json_t *record, const char *const *keys)
{
    while (*keys && !*(json_get_str(record, *keys) ?: "")) {
        keys++;
    }
    return *keys ? json_get_str(record, *keys) : NULL;
}

/* In any language's traceback, the frames are indented and the exception is not. */
static char *exception_in(const char *traceback)
{
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, traceback, "\n");
    const char *found = NULL;
    bool after_frame = true;
    VEC_EACH(line, &lines) {
        bool indented = isspace((unsigned char)**line);
        found = !indented && after_frame ? *line : found;
        after_frame = indented;
    }
    return xstrdup(found);
}

char *log_record_text(const char *line)
{
    static const char *const messages[] = {"msg", "message", "event", NULL};
    static const char *const errors[] = {"exc_info", "exc", "exception", "traceback",
                                         "error",    "err", "stack",     NULL};
    SCOPED_JSON json_t *record = *line == '{' ? json_loads(line, 0, NULL) : NULL;
    const char *message = first_text(record, messages);
    SCOPED(freep) char *exception = exception_in(first_text(record, errors) ?: "");
    return message && exception ? xasprintf("%s: %s", message, exception)
                                : xstrdup(exception ?: message);
}
