#include "base/log.h"

#include <pthread.h>
#include <stdio.h>

#include "base/mem.h"
#include "base/own_secrets.h"
#include "base/str.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static log_sink *current_sink;
static void *current_arg;

void log_redirect(log_sink *sink, void *arg)
{
    pthread_mutex_lock(&lock);
    current_sink = sink;
    current_arg = arg;
    pthread_mutex_unlock(&lock);
}

PRINTF_LIKE(2, 0) static void emit(enum log_level level, const char *fmt, va_list args)
{
    static const char *const labels[] = {"", "warning: ", "error: "};
    SCOPED(freep) char *text = xvasprintf(fmt, args);
    SCOPED(freep) char *masked = own_secrets_mask(text);
    SCOPED(freep) char *line = xasprintf("spotter: %s%s\n", labels[level], masked);
    pthread_mutex_lock(&lock);
    if (current_sink) {
        current_sink(level, line, current_arg);
    } else {
        fputs(line, stderr);
    }
    pthread_mutex_unlock(&lock);
}

const char *log_last_words(char *printed)
{
    const char *words = str_trim(printed);
    return str_after(words, "spotter: error: ") ?: words;
}

void log_info(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    emit(LOG_LEVEL_INFO, fmt, args);
    va_end(args);
}

void log_warning(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    emit(LOG_LEVEL_WARNING, fmt, args);
    va_end(args);
}

void log_error(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    emit(LOG_LEVEL_ERROR, fmt, args);
    va_end(args);
}
