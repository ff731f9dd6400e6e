#include "observe/failure/exception_chain.h"

#include <signal.h>
#include <string.h>

#include "base/str.h"
#include "observe/failure/known_messages.h"
#include "observe/stack/frame.h"

enum { LINKS_MAX = 16 };

static void link_done(struct chain_link *link)
{
    buf_done(&link->message);
    json_decref(link->frame);
}

void chain_done(struct chain *chain)
{
    VEC_EACH(link, &chain->links) {
        link_done(link);
    }
    free(chain->links.items);
}

struct chain_link *chain_last(struct chain *chain)
{
    return &chain->links.items[chain->links.len - 1];
}

/* The carrier of an inner exception gives way to it, and leaves its frame in case that has none. */
void chain_begin(struct chain *chain, enum chain_joint joint)
{
    if (chain->links.len > 0 && joint == JOINT_INNER) {
        buf_set_len(&chain_last(chain)->message, 0);
        return;
    }
    if (chain->links.len == LINKS_MAX) {
        link_done(chain_last(chain));
        chain->links.len--;
    }
    VEC_PUSH(&chain->links, (struct chain_link){.joint = joint});
}

static bool has_type(const struct chain_link *link, const char *type)
{
    const char *rest = str_after(buf_str(&link->message), type);
    return rest && (!*rest || *rest == ':');
}

/* What code catches as a matter of course, in order to try another way. */
static bool is_expected_miss(const struct chain_link *link)
{
    static const char *const types[] = {
        "KeyError",    "IndexError",          "AttributeError",    "StopIteration",
        "ImportError", "ModuleNotFoundError", "FileNotFoundError", "FileExistsError",
    };
    for (size_t i = 0; i < ARRAY_LEN(types); i++) {
        if (has_type(link, types[i])) {
            return true;
        }
    }
    return false;
}

static enum fault_role role_of(const struct chain_link *link)
{
    const struct shape *shape = shapes_of_exception(buf_str(&link->message));
    bool kept = shape && shape->role != FAULT_REMARK && shape->role != FAULT_SCHEDULER;
    return kept ? shape->role : FAULT_ERROR;
}

static bool replaces(const struct chain_link *later, const struct chain_link *earlier)
{
    if (earlier->message.len == 0 || has_type(earlier, "_queue.Empty") ||
        has_type(earlier, "queue.Empty") || role_of(later) == FAULT_DEATH) {
        return true;
    }
    return later->joint == JOINT_DURING && role_of(later) == FAULT_ERROR && !later->cleanup &&
           is_expected_miss(earlier);
}

/* Like logline_after, but empty if the mark is not there. */
static const char *following(const char *text, const char *mark)
{
    return logline_after(text, mark) ?: "";
}

/* Some exceptions only pass on how another process ended. */
static void read_child_status(struct fault *fault, char *const *code_dirs)
{
    const char *text = fault->cause;
    int worker_signal = shapes_signal(following(text, "is killed by signal: "));
    int signal = shapes_signal(following(text, "terminated with signal "))
                     ?: shapes_signal(following(text, "died with <Signals."))
                     ?: (uint8_t)strtol(following(text, " got signal: "), NULL, 10);
    int code = (uint8_t)strtol(following(text, "terminated with exit code "), NULL, 10)
                   ?: (uint8_t)strtol(following(text, "non-zero exit status "), NULL, 10);
    const char *process = following(text, "ProcessExitedException: process ");
    if (*process) {
        fault->process = (uint16_t)strtol(process, NULL, 10);
    }
    if (worker_signal) {
        fault_set_death(fault, "a DataLoader worker was ", worker_signal);
    } else if (fault->frame && frame_is_users(fault->frame, code_dirs)) {
        fault->signal = signal; /* the user's own call, whose command is worth showing */
    } else if (signal > 0 && signal < NSIG) {
        fault_set_death(fault, "", signal);
        json_decref(TAKE(fault->frame));
    } else if (code) {
        fault_set_exit(fault, code);
        json_decref(TAKE(fault->frame));
    } else if (fault->traits & TRAIT_LAUNCHER) {
        fault->cause[strcspn(text, ":")] = '\0';
    }
}

static void classify(struct fault *fault, const struct chain_link *cause, char *const *code_dirs)
{
    const struct shape *shape = shapes_of_exception(buf_str(&cause->message));
    if (!shape || fault->role == FAULT_AFTERMATH) {
        return;
    }
    fault->role = role_of(cause);
    fault->traits |= shape->traits & ~(unsigned)TRAIT_FATAL;
    fault->hint = shape->hint;
    if (fault->traits & TRAIT_NO_PLACE) {
        json_decref(TAKE(fault->frame));
        free(TAKE(fault->context));
    }
    if (fault->role == FAULT_DEATH || fault->role == FAULT_WRAPPER) {
        read_child_status(fault, code_dirs);
    }
}

bool chain_explain(const struct chain *chain, struct fault *fault, char *const *code_dirs)
{
    const struct chain_link *cause = chain->links.items;
    const struct chain_link *last = cause;
    bool in_sibling = false;
    for (size_t i = 1; i < chain->links.len && chain->links.items[i].message.len > 0; i++) {
        last = &chain->links.items[i];
        in_sibling |= last->joint == JOINT_SIBLING;
        cause = !in_sibling && replaces(last, cause) ? last : cause;
    }
    if (cause->message.len == 0) {
        return false;
    }
    fault->cause = shapes_tidy(buf_str(&cause->message));
    for (const struct chain_link *link = cause; link <= last; link++) {
        frame_keep_deeper(&fault->frame, fault->frame, link->frame, code_dirs);
    }
    const struct chain_link *other = cause == last ? chain->links.items : last;
    SCOPED(freep) char *context = shapes_tidy(buf_str(&other->message));
    if (*context && !str_eq(context, fault->cause)) {
        const char *relation = in_sibling ? "also" : other == last ? "then" : "while handling";
        fault->context = xasprintf("%s %s", relation, context);
    }
    classify(fault, cause, code_dirs);
    return true;
}
