/* log: prints Spotter's own messages. Each message is a line on stderr, prefixed "spotter:", unless
 * the process has given them another place. Secrets in it are masked. Any thread may log. */
#pragma once

#include "base/macro.h"

enum log_level { LOG_LEVEL_INFO, LOG_LEVEL_WARNING, LOG_LEVEL_ERROR };

void log_info(const char *fmt, ...) PRINTF_LIKE(1, 2);
void log_warning(const char *fmt, ...) PRINTF_LIKE(1, 2);
void log_error(const char *fmt, ...) PRINTF_LIKE(1, 2);

/* `line` is whole, with prefix and newline. Calls never overlap, and must not log. */
typedef void log_sink(enum log_level level, const char *line, void *arg);

/* What another Spotter process printed as it failed, trimmed in place and without its prefix. */
const char *log_last_words(char *printed);

/* NULL goes back to stderr. */
void log_redirect(log_sink *sink, void *arg);
