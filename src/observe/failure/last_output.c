#include "observe/failure/last_output.h"

#include <ctype.h>
#include <string.h>

#include "base/str.h"
#include "observe/failure/known_messages.h"

enum { TAIL_BYTES = 4096, SEARCHED_LINES = 5 };

/* What may follow a stream's last words on the other one. Exit handlers print a little on stdout;
 * stderr is read after stdout, and so brings earlier output too. */
static const size_t later_bytes[2] = {TAIL_BYTES, 256};

void last_output_add(struct last_output *last_output, int stream, const char *data, size_t len)
{
    struct buf *tail = &last_output->tails[stream];
    size_t kept = MIN(len, TAIL_BYTES);
    buf_add(tail, data + len - kept, kept);
    if (tail->len > 2 * TAIL_BYTES) {
        buf_consume(tail, tail->len - TAIL_BYTES);
    }
    last_output->bytes_since[stream] = 0;
    last_output->bytes_since[!stream] += len;
}

void last_output_done(struct last_output *last_output)
{
    buf_done(&last_output->tails[0]);
    buf_done(&last_output->tails[1]);
}

void last_output_lines(const struct last_output *last_output, int stream, struct strv *out)
{
    const struct buf *tail = &last_output->tails[stream];
    size_t len = MIN(tail->len, TAIL_BYTES);
    SCOPED(buf_done) struct buf plain = {0};
    SCOPED(strv_done) struct strv lines = {0};
    line_prefix_add_plain(&plain, buf_str(tail) + tail->len - len, len);
    strv_split(&lines, buf_str(&plain), "\n");
    for (size_t i = len == TAIL_BYTES; i < lines.len; i++) {
        SCOPED(buf_done) struct buf line = {0};
        line_prefix_add_plain(&line, lines.items[i], strlen(lines.items[i]));
        const char *text = line_prefix_strip(buf_str(&line), &ORIGIN_UNKNOWN);
        strv_add(out, str_after(text, "- ") ?: text); /* what a timestamp leaves of " - " */
    }
}

static bool is_noise(const char *line)
{
    const char *word;
    const struct known_message *shape = known_messages_of_line(line, &word);
    return !*line || str_starts(line, "spotter: ") || (shape && shape->reading == READ_NOTHING);
}

static bool is_in_fault(const struct faults *faults, const char *line)
{
    VEC_EACH(item, &faults->list) {
        const struct fault *fault = *item;
        if (fault->role != FAULT_REMARK &&
            (str_starts(line, fault->cause) || strstr(fault->cause, line) ||
             str_ends(fault->context ?: "", line))) {
            return true;
        }
    }
    return false;
}

static bool is_routine(const char *line)
{
    return *line == ' ' || strstr(line, "%|") || strcasestr(line, "warning");
}

/* As in "val_error=0.12", "error rate: 3%" or "failed: 0". */
static bool is_measure(const char *after)
{
    after += *after == 's';
    after += strspn(after, " :=_");
    after = str_after(after, "rate") ?: after;
    after += strspn(after, " :=");
    return isdigit((unsigned char)*after) && strchr(" ,%|", after[strspn(after, "0123456789.e-")]);
}

static bool complains(const char *line)
{
    static const char *const words[] = {
        "error",   "failed",         "fatal",     "critical", "exception", "cannot",
        "can't",   "could not",      "unable to", "no such",  "denied",    "not found",
        "not set", "does not exist", "invalid",   "unbound",  "missing",   "aborting",
    };
    for (size_t i = 0; i < ARRAY_LEN(words) && !is_routine(line); i++) {
        const char *word = strcasestr(line, words[i]);
        if (word && !is_measure(word + strlen(words[i]))) {
            return true;
        }
    }
    return false;
}

/* SDK v3's driver follows the script's output with a traceback of its own. */
static bool is_from_driver(const char *line)
{
    return str_starts(line, "Command failed with exit code ") && strstr(line, ". Traceback: ");
}

/* The lines since the last fault. */
static void list_candidates(const struct last_output *last_output, const struct faults *faults,
                            int stream, struct strv *out)
{
    SCOPED(strv_done) struct strv lines = {0};
    if (last_output->bytes_since[stream] > later_bytes[stream]) {
        return;
    }
    last_output_lines(last_output, stream, &lines);
    VEC_EACH(line, &lines) {
        if (is_from_driver(*line)) {
            break;
        }
        if (is_noise(*line)) {
            continue;
        }
        if (is_in_fault(faults, *line)) {
            strv_done(out);
        } else {
            strv_add(out, *line);
        }
    }
}

/* Of several complaints in a row, the later ones tend to say only that the program gives up. */
static const char *find_complaint(const struct strv *lines)
{
    const char *found = NULL;
    bool in_row = false;
    for (size_t i = 0; i < lines->len; i++) {
        bool before = in_row;
        in_row = lines->len - i <= SEARCHED_LINES && complains(lines->items[i]);
        found = in_row && !before ? lines->items[i] : found;
    }
    return found;
}

char *last_output_words(const struct last_output *last_output, const struct faults *faults,
                        int code)
{
    SCOPED(strv_done) struct strv output = {0};
    SCOPED(strv_done) struct strv errors = {0};
    list_candidates(last_output, faults, 0, &output);
    list_candidates(last_output, faults, 1, &errors);
    /* What `sys.exit("message")` leaves: any last line on stderr, and the code 1. */
    const char *last = code == 1 && errors.len > 0 ? errors.items[errors.len - 1] : " ";
    bool telling = !is_routine(last) && !strstr(last, "INFO") && !strstr(last, "DEBUG");
    return xstrdup(find_complaint(&errors) ?: find_complaint(&output) ?: telling ? last : NULL);
}
