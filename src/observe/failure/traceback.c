#include "observe/failure/traceback.h"

#include <ctype.h>
#include <signal.h>
#include <string.h>

#include "base/str.h"
#include "base/utf8.h"
#include "observe/failure/known_messages.h"
#include "observe/failure/traceback_styles.h"
#include "observe/stack/frame.h"
#include "observe/text/box.h"

#define HEADER "Traceback (most recent call last)"
#define FRAME "File \""
#define FATAL "Fatal Python error: "
#define HYDRA "Error executing job with overrides"
#define GROUP_PART "+---------------- "
#define SPAWNED " terminated with the following error:"

/* A message's later lines cannot be told from other output, so only so many are kept. */
enum { STRAYS_MAX = 50 };

static const char *const ignored_words[] = {"Exception ignored ", "Error in atexit._run_exitfuncs",
                                            "--- Logging error ---"};

void traceback_add_words(struct word_search *search)
{
    word_search_add(search, "(most recent call last)"); /* rich changes colour before it */
    word_search_add(search, FRAME);
    word_search_add(search, FATAL);
    word_search_add(search, HYDRA);
    for (size_t i = 0; i < ARRAY_LEN(ignored_words); i++) {
        word_search_add(search, ignored_words[i]);
    }
}

static bool has_any(const char *text, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strstr(text, words[i])) {
            return true;
        }
    }
    return false;
}

static bool announces_ignored(const char *line)
{
    return has_any(line, ignored_words, ARRAY_LEN(ignored_words));
}

/* A script that does not compile gets no header, and its one frame has no function. */
static bool is_syntax_frame(const char *line)
{
    const char *number = str_starts(line + strspn(line, " "), FRAME) ? strrchr(line, ' ') : NULL;
    return number && strstr(line, "\", line ") == number - strlen("\", line");
}

/* Without Unicode, rich draws its box with "+", "-" and "|". */
static bool is_box_top(const char *line)
{
    return strstr(line, HEADER " \xe2\x94") || strstr(line, HEADER " -");
}

/* IPython's has no colon. */
static bool is_header(const char *line)
{
    return str_ends(line, HEADER ":") || str_ends(line, " " HEADER) || is_box_top(line);
}

/* Many exceptions quote the one that they stand for: a worker's, a cell's or a failed fit's. */
static bool is_quoted_header(const struct traceback *traceback, const char *line)
{
    return strstr(line, "Original " HEADER) || (traceback->open_message && traceback->introduced);
}

bool traceback_is_ended_by(const struct traceback *traceback, const char *line)
{
    if (traceback->state == TRACEBACK_IDLE) {
        return false;
    }
    if (traceback->strays > STRAYS_MAX || strstr(line, FATAL)) {
        return true;
    }
    /* Processes that fail together write their headers over each other. */
    if (traceback->state == TRACEBACK_FRAMES) {
        return false;
    }
    if (is_header(line)) {
        return traceback->state == TRACEBACK_DUMP ||
               (traceback->joint == JOINT_NONE && !is_quoted_header(traceback, line));
    }
    return announces_ignored(line) || strstr(line, HYDRA) || is_syntax_frame(line);
}

static void begin_block(struct traceback *traceback, enum exception_chain_joint joint)
{
    if (!traceback->fault) {
        enum fault_role role = traceback->ignored ? FAULT_AFTERMATH : FAULT_ERROR;
        traceback->fault =
            fault_new(role, TRAIT_EXCEPTION | (traceback->announced_fatal ? TRAIT_FATAL : 0));
        traceback->fault->code = 1;
    }
    exception_chain_begin(&traceback->chain, joint);
    traceback->state = TRACEBACK_FRAMES;
    traceback->joint = JOINT_NONE;
    traceback->has_frames = false;
    traceback->message_over = false;
    traceback->message_lines = 0;
}

/* A handler of uncaught exceptions draws its box at the margin, and may hide the first frames. A
 * logger indents its box. */
static void begin_at_header(struct traceback *traceback, enum exception_chain_joint joint,
                            const char *line)
{
    begin_block(traceback, joint);
    traceback->width = is_box_top(line) ? utf8_count(line) : 0;
    if (traceback->width > 0) {
        traceback->column = strspn(line, " ");
        traceback->fault->traits |= traceback->column == 0 ? TRAIT_FATAL : 0;
    }
}

/* An uncaught exception has come all the way up, so its first frame is the program's. */
static unsigned traits_of_first_frame(const json_t *frame)
{
    const char *function = json_get_str(frame, "Function");
    if (str_starts(function, "_bootstrap")) {
        return TRAIT_SIDE;
    }
    bool top = !*function || str_eq(function, "_run_module_as_main") ||
               (str_eq(function, "<module>") && !strstr(json_get_str(frame, "File"), "-packages/"));
    return top ? TRAIT_FATAL : 0;
}

static bool is_cleanup(const char *code)
{
    static const char *const words[] = {"close(",  "in close", "__exit__", "cleanup", "clean_up",
                                        "destroy", "teardown", "shutdown", "rmtree(", "remove(",
                                        "unlink(", "finish(",  "notify",   "report(", "alert("};
    return has_any(code, words, ARRAY_LEN(words));
}

/* `function` is the end of the frame's line. */
static void add_frame(struct traceback *traceback, json_t *frame, const char *function,
                      char *const *code_dirs)
{
    if (!TAKE_AND_SET(traceback->has_frames, true)) {
        traceback->fault->traits |= traits_of_first_frame(frame);
    }
    exception_chain_last(&traceback->chain)->cleanup |= is_cleanup(function);
    exception_chain_add_frame(&traceback->chain, frame, code_dirs);
}

static char *ascii_box_content(const char *line)
{
    line += strspn(line, " ");
    if (!str_starts(line, "| ") || !str_ends(line, "|")) {
        return str_starts(line, "+-") ? xstrdup("") : NULL;
    }
    const char *end = strchr(line, '\0') - 1;
    while (end > line + 2 && end[-1] == ' ') {
        end--;
    }
    return xstrndup(line + 2, (size_t)(end - line - 2));
}

static bool read_in_box(struct traceback *traceback, const char *line, char *const *code_dirs)
{
    SCOPED(freep)
    char *content = traceback->width > 0 ? box_content(line) ?: ascii_box_content(line) : NULL;
    SCOPED_JSON json_t *frame =
        content ? traceback_styles_boxed_frame(content, &traceback->boxed_path) : NULL;
    if (frame) {
        add_frame(traceback, frame, strrchr(content, ':') ?: content, code_dirs);
    }
    return content != NULL;
}

static bool read_frame(struct traceback *traceback, const char *line, char *const *code_dirs)
{
    const char *start = strstr(line, FRAME);
    SCOPED_JSON json_t *frame = start ? frame_parse(start) : traceback_styles_notebook_frame(line);
    if (!frame) {
        return false;
    }
    if (!start) {
        add_frame(traceback, frame, "", code_dirs);
        return true;
    }
    size_t column = (size_t)(start - line);
    traceback->prefixed = strspn(line, " ") < column;
    traceback->column = column - MIN(column, 2);
    add_frame(traceback, frame, strrchr(start, '"'), code_dirs);
    return true;
}

/* The length of the "pkg.Name" that starts an exception's line, or 0. `ret_sure` says whether the
 * name could be nothing else. */
static size_t type_len(const char *text, bool *ret_sure)
{
    size_t len = 0;
    const char *name = text;
    bool has_lower = false;
    for (; isalnum((unsigned char)text[len]) || (text[len] && strchr("_.<>", text[len])); len++) {
        name = text[len] == '.' ? text + len + 1 : name;
        has_lower |= islower((unsigned char)text[len]) != 0;
    }
    /* A wrapper may name what it wraps: "RayTaskError(ValueError): ...". */
    size_t word = text[len] == '(' ? strcspn(text + len, " ") : 0;
    if (word > strlen("Error):") && str_starts(text + len + word - strlen("Error):"), "Error):")) {
        len += word - 1;
    }
    bool ends = !text[len] || (text[len] == ':' && (!text[len + 1] || text[len + 1] == ' '));
    *ret_sure = text[len] == ':' && len > 5 && memcmp(text + len - 5, "Error", 5) == 0;
    name += *name == '_';
    return ends && has_lower && (isupper((unsigned char)*name) || name > text + 1) ? len : 0;
}

/* The length of what `text` repeats, which is `len` if it repeats nothing. */
static size_t period_of(const char *text, size_t len)
{
    for (size_t period = 4; period <= len / 2; period++) {
        if (len % period == 0 && memcmp(text, text + period, len - period) == 0) {
            return period;
        }
    }
    return len;
}

/* Python writes the name, the colon and the message apart, so processes that fail together give
 * "KeyErrorKeyError: : 'lr''lr'". */
static void add_exception(struct buf *out, const char *text, size_t name_len)
{
    const char *rest = text + name_len;
    size_t period = period_of(text, name_len);
    bool mixed = period < name_len || str_starts(rest, ": : ");
    buf_add(out, text, period);
    if (mixed && *rest) {
        rest += strspn(rest, ": ");
        buf_add_str(out, ": ");
    }
    size_t len = strnlen(rest, FAULT_CAUSE_MAX_BYTES);
    buf_add(out, rest, mixed ? period_of(rest, len) : len);
}

static const char *after_prefix(const struct traceback *traceback, const char *line)
{
    return traceback->prefixed ? line + strnlen(line, traceback->column) : line;
}

static bool is_indented(const struct traceback *traceback, const char *line)
{
    const char *text = after_prefix(traceback, line);
    return *text == '\t' || strspn(text, " ") > (traceback->prefixed ? 1 : traceback->column + 1);
}

static bool read_exception(struct traceback *traceback, const char *line)
{
    bool sure;
    const char *text = line + strspn(line, " ");
    size_t len = type_len(text, &sure);
    if (!sure) {
        text = after_prefix(traceback, line);
        text += strspn(text, " ");
        len = type_len(text, &sure);
    }
    if (len == 0 || (!sure && is_indented(traceback, line))) {
        return false;
    }
    add_exception(&exception_chain_last(&traceback->chain)->message, text, len);
    traceback->state = TRACEBACK_MESSAGE;
    traceback->open_message = traceback->introduced = str_ends(line, ":");
    traceback->last_width = utf8_count(line);
    return true;
}

static bool read_in_frames(struct traceback *traceback, const char *line, char *const *code_dirs)
{
    if (strstr(line, HEADER) || read_in_box(traceback, line, code_dirs) ||
        read_frame(traceback, line, code_dirs) || read_exception(traceback, line)) {
        return true;
    }
    /* Some wrappers strip the indentation, which leaves only the line's place to go by. */
    const char *text = after_prefix(traceback, line);
    bool source = is_indented(traceback, line) || (traceback->strays == 0 && traceback->has_frames);
    if (source) {
        struct exception_chain_link *link = exception_chain_last(&traceback->chain);
        link->cleanup |= is_cleanup(text);
        fault_add_line(traceback->fault, line);
        traceback->strays++;
    }
    return false;
}

static bool read_group_part(struct traceback *traceback, const char *line)
{
    const char *part = strstr(line, GROUP_PART);
    if (part) {
        begin_block(traceback, str_starts(part, GROUP_PART "1 ") ? JOINT_INNER : JOINT_SIBLING);
        traceback->prefixed = true;
        traceback->column = (size_t)(part - line) + 2;
    }
    return part != NULL;
}

static bool read_in_message(struct traceback *traceback, const char *line, char *const *code_dirs)
{
    const char *spawned = str_ends(line, SPAWNED) ? strstr(line, "-- Process ") : NULL;
    if (is_header(line)) {
        begin_at_header(traceback, traceback->joint == JOINT_NONE ? JOINT_INNER : traceback->joint,
                        line);
    } else if (traceback->message_lines == 0 && str_starts(line, "  " FRAME) &&
               strstr(line, ", in ") &&
               strstr(buf_str(&exception_chain_last(&traceback->chain)->message), "Error): ")) {
        begin_block(traceback, JOINT_INNER); /* such a wrapper quotes frames with no header */
        read_frame(traceback, line, code_dirs);
    } else if (strstr(line, "The above exception was the direct")) {
        traceback->joint = JOINT_CAUSED;
    } else if (strstr(line, "During handling of the above")) {
        traceback->joint = JOINT_DURING;
    } else if (spawned) {
        traceback->joint = JOINT_INNER;
        traceback->fault->process = (uint16_t)strtol(spawned + strlen("-- Process "), NULL, 10);
    } else {
        return read_group_part(traceback, line);
    }
    return true;
}

static void begin_dump(struct traceback *traceback, const char *line)
{
    struct fault *fault = fault_new(FAULT_ERROR, TRAIT_FATAL | TRAIT_DUMP);
    int signal = known_messages_signal(line + strlen(FATAL));
    fault->cause = known_messages_tidy(line);
    fault->code = 128 + SIGABRT;
    if (signal) {
        fault_set_death(fault, "", signal);
    }
    traceback->fault = fault;
    traceback->state = TRACEBACK_DUMP;
}

/* A dump lists the newest call first. */
static bool read_in_dump(struct traceback *traceback, const char *line, char *const *code_dirs)
{
    struct fault *fault = traceback->fault;
    if (str_ends(line, "(most recent call first):")) {
        traceback->in_current_thread = !strstr(line, "Thread 0x");
        return true;
    }
    SCOPED_JSON json_t *frame = frame_parse(line);
    if (!frame) {
        return str_starts(line, "Extension modules: ") || strstr(line, "<no Python frame>");
    }
    fault->traits |= TRAIT_IN_PYTHON;
    if (traceback->in_current_thread) {
        frame_keep_deeper(&fault->frame, fault->frame, frame, code_dirs);
    }
    return true;
}

static bool read_when_idle(struct traceback *traceback, const char *line, char *const *code_dirs)
{
    const char *fatal = strstr(line, FATAL);
    if (fatal) {
        begin_dump(traceback, fatal);
    } else if (is_header(line) || is_syntax_frame(line)) {
        begin_at_header(traceback, JOINT_NONE, line);
        read_frame(traceback, line, code_dirs);
    } else if (*line) {
        traceback->ignored = announces_ignored(line);
        traceback->announced_fatal = strstr(line, HYDRA);
        return traceback->ignored || traceback->announced_fatal;
    }
    return traceback->fault != NULL;
}

bool traceback_read(struct traceback *traceback, const char *line, char *const *code_dirs)
{
    int strays = traceback->strays;
    bool taken = false;
    switch (traceback->state) {
    case TRACEBACK_IDLE:
        taken = read_when_idle(traceback, line, code_dirs);
        line = strstr(line, "+ Exception Group") || is_box_top(line) ? line : strstr(line, HEADER) ?: line;
        break;
    case TRACEBACK_FRAMES:
        taken = read_in_frames(traceback, line, code_dirs);
        break;
    case TRACEBACK_MESSAGE:
        taken = read_in_message(traceback, line, code_dirs);
        break;
    case TRACEBACK_DUMP:
        taken = read_in_dump(traceback, line, code_dirs);
        break;
    }
    if (taken && traceback->fault) {
        fault_add_line(traceback->fault, line);
        traceback->strays = 0;
    }
    return taken || traceback->strays > strays;
}

/* TensorFlow starts a message with the stack at which the failing operation was defined. */
static bool is_quoted_stack(struct traceback *traceback, const char *text, bool indented)
{
    bool frame = str_starts(text, FRAME);
    bool source = TAKE_AND_SET(traceback->after_quoted_frame, frame) && indented;
    return frame || source || str_starts(text, "Detected at node ") || str_starts(text, "Node: '");
}

/* Whether the first word of `text` had no room on the message's last line. */
static bool is_wrapped(const struct traceback *traceback, const char *text)
{
    SCOPED(freep) char *word = xstrndup(text, strcspn(text, " "));
    return traceback->width > 0 && *word &&
           traceback->last_width + 1 + utf8_count(word) >= traceback->width;
}

bool traceback_read_more(struct traceback *traceback, const char *line)
{
    if (traceback->state == TRACEBACK_IDLE) {
        return false;
    }
    traceback->strays++;
    if (traceback->state != TRACEBACK_MESSAGE) {
        return false;
    }
    fault_add_line(traceback->fault, line);
    struct buf *message = &exception_chain_last(&traceback->chain)->message;
    const char *text = after_prefix(traceback, line);
    text += strspn(text, " \t");
    bool drawing = !text[strspn(text, "|+-=\" ")];
    bool goes_on =
        str_ends(buf_str(message), ":") ||
        (!traceback->message_over && (is_indented(traceback, line) || is_wrapped(traceback, text)));
    traceback->message_over = !goes_on;
    traceback->message_lines++;
    traceback->last_width = utf8_count(line);
    traceback->introduced = *text ? drawing || str_ends(text, ":") : traceback->introduced;
    if (goes_on && is_quoted_stack(traceback, text, is_indented(traceback, line))) {
        traceback->strays = 0;
    } else if (goes_on && !drawing && message->len < FAULT_CAUSE_MAX_BYTES) {
        buf_printf(message, " %.*s", FAULT_CAUSE_MAX_BYTES, text);
    }
    return goes_on;
}

struct fault *traceback_finish(struct traceback *traceback, char *const *code_dirs)
{
    struct fault *fault = traceback->fault;
    if (fault && traceback->state != TRACEBACK_DUMP &&
        !exception_chain_explain(&traceback->chain, fault, code_dirs)) {
        fault_free(TAKE(fault));
    }
    exception_chain_done(&traceback->chain);
    buf_done(&traceback->boxed_path);
    *traceback = (struct traceback){0};
    return fault;
}
