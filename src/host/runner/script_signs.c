#include "host/runner/script_signs.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "mirror/naming/save_name.h"

#define TRACEBACK "Traceback (most recent call last)"

enum {
    HEARTBEAT_LINES = 2,
    TAKE_EVERY_MS = 100,
    TRACEBACK_BYTES = 8192,
    LOSS_BYTES = 512,
    LONGEST_PREFIX = 12
};

static bool is_of_training(const char *text, const char *loss)
{
    const char *start = loss;
    while (start > text && loss - start < LONGEST_PREFIX &&
           (isalpha((unsigned char)start[-1]) || start == loss)) {
        start--;
    }
    SCOPED(freep) char *before = xstrndup(start, (size_t)(loss - start));
    return !save_name_has_word(before, "val|eval|test|dev|best|min");
}

/* Goes by the last training loss that has a value, as in "loss: nan" or "'loss': 0.25". */
static unsigned find_loss(const char *data, size_t len)
{
    char text[LOSS_BYTES + 1];
    size_t kept = MIN(len, LOSS_BYTES);
    *(char *)mempcpy(text, data + len - kept, kept) = '\0';
    unsigned sign = 0;
    for (const char *loss = text; (loss = strcasestr(loss, "loss")); loss += strlen("loss")) {
        const char *value = loss + strlen("loss");
        value += strspn(value, "'\":= \t");
        value = str_after(value, "tensor(") ?: value;
        value += *value == '-';
        bool is_nan = strncasecmp(value, "nan", 3) == 0 && !isalpha((unsigned char)value[3]);
        if ((is_nan || isdigit((unsigned char)*value)) && is_of_training(text, loss)) {
            sign = 1U << (is_nan ? SCRIPT_SIGN_NAN_LOSS : SCRIPT_SIGN_FINITE_LOSS);
        }
    }
    return sign;
}

unsigned script_signs_add(struct script_signs *signs, int fd, const char *data, size_t len,
                          int64_t wall_ms)
{
    output_progress_add(&signs->progress, fd, data, len, wall_ms);
    size_t tail = MIN(len, TRACEBACK_BYTES);
    unsigned found = find_loss(data, len);
    if (memmem(data + len - tail, tail, TRACEBACK, strlen(TRACEBACK))) {
        found |= 1U << SCRIPT_SIGN_TROUBLE;
    }
    if (llabs(wall_ms - signs->taken_ms) >= TAKE_EVERY_MS) {
        signs->taken_ms = wall_ms;
        /* An epoch may print the same lines as the one before. Only a heartbeat does not count. */
        output_progress_forget(&signs->progress, HEARTBEAT_LINES);
        found |= (unsigned)output_progress_take(&signs->progress, wall_ms) << SCRIPT_SIGN_PROGRESS;
    }
    return found;
}

/* Going back costs the work of a save, so any sign of another cause rules it out. */
bool script_signs_failed_to_load(const json_t *diagnosis)
{
    static const char other_causes[] =
        "dataloader|from_pretrained|importerror|modulenotfound|outofmemory|memoryerror|"
        "connection|timeout|nccl|cuda error|keyboardinterrupt";
    const char *cause = json_get_str(diagnosis, "Cause") ?: "";
    SCOPED(freep) char *text = xstrdup(json_get_str(diagnosis, "Traceback") ?: "");
    if (!str_eq(json_get_str(diagnosis, "Kind"), "exception") ||
        save_name_has_word(text, other_causes)) {
        return false;
    }
    bool is_found = save_name_has_word(cause, "checkpoint|ckpt") &&
                    !save_name_has_word(cause, "checkpointerror");
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        if (save_name_has_word(line, "load|restore|unpickl")) {
            if (save_name_has_word(line,
                                   "dataset|load_data|loader|tokenizer|sm_channel|input/data/") &&
                !save_name_has_word(line, "input/data/code")) {
                return false;
            }
            is_found = true;
        }
    }
    return is_found;
}
