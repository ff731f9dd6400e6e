/* log_record: reads a line of a structured log, in JSON or as "level=info msg=...". Pure. */
#pragma once

enum log_record_level {
    LOG_RECORD_NONE, /* The line states no level. */
    LOG_RECORD_HARMLESS,
    LOG_RECORD_ERROR,
    LOG_RECORD_FATAL,
};

enum log_record_level log_record_level(const char *line);

/* A JSON record's message and exception, as in "training failed: KeyError: 'label'"; or NULL. */
char *log_record_text(const char *line);
