#include "observe/failure/exception_chain.h"

#include <signal.h>
#include <string.h>

#include "base/str.h"
#include "observe/failure/known_messages.h"
#include "observe/stack/frame.h"

enum { LINKS_MAX = 16 };

static void link_done(struct exception_chain_link *link)
{
    buf_done(&link->message);
    json_decref(link->frame);
    free(link->first_call);
}

void exception_chain_done(struct exception_chain *chain)
{
    VEC_EACH(link, &chain->links) {
        link_done(link);
    }
    free(chain->links.items);
    free(chain->caller);
}

struct exception_chain_link *exception_chain_last(struct exception_chain *chain)
{
    return &chain->links.items[chain->links.len - 1];
}

/* The carrier of an inner exception gives way to it, and leaves its frame in case that has none. */
void exception_chain_begin(struct exception_chain *chain, enum exception_chain_joint joint)
{
    if (chain->links.len > 0 && joint == JOINT_INNER) {
        buf_set_len(&exception_chain_last(chain)->message, 0);
        return;
    }
    if (chain->links.len == LINKS_MAX) {
        link_done(exception_chain_last(chain));
        chain->links.len--;
    }
    VEC_PUSH(&chain->links, (struct exception_chain_link){.joint = joint});
}

/* A handled exception's frames start at the function that caught it. */
void exception_chain_add_frame(struct exception_chain *chain, json_t *frame, char *const *code_dirs)
{
    struct exception_chain_link *link = exception_chain_last(chain);
    const char *function = json_get_str(frame, "Function");
    /* A decorator gives its own name to many functions. */
    bool telling = frame_is_users(frame, code_dirs) && !strstr(function, "wrap");
    if (telling && chain->caller && link->frames > 0) {
        SCOPED(freep) char *call = xasprintf("%s %s", chain->caller, function);
        link->repeats |= chain->links.len > 1 && str_eq(call, link[-1].first_call);
        link->first_call = link->frames == 1 ? TAKE(call) : link->first_call;
    }
    str_assign(&chain->caller, telling ? function : NULL);
    link->frames++;
    frame_keep_deeper(&link->frame, frame, link->frame, code_dirs);
}

static bool has_type(const struct exception_chain_link *link, const char *type)
{
    const char *rest = str_after(buf_str(&link->message), type);
    return rest && (!*rest || *rest == ':');
}

/* What code catches as a matter of course, in order to try another way. */
static bool is_expected_miss(const struct exception_chain_link *link)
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

static enum fault_role role_of(const struct exception_chain_link *link)
{
    const struct known_message *shape = known_messages_of_exception(buf_str(&link->message));
    bool kept = shape && shape->role != FAULT_REMARK && shape->role != FAULT_SCHEDULER;
    return kept ? shape->role : FAULT_ERROR;
}

/* A block that was cut short leaves its variables unset, or None. */
static bool is_about_something_unset(const struct exception_chain_link *link)
{
    return has_type(link, "NameError") || has_type(link, "UnboundLocalError") ||
           strstr(buf_str(&link->message), "'NoneType' object");
}

/* Whether the handler of the exception before it may have been doing real work. */
static bool may_stand_alone(const struct exception_chain_link *link)
{
    return link->joint == JOINT_DURING && role_of(link) == FAULT_ERROR && !link->cleanup;
}

static bool replaces(const struct exception_chain_link *later,
                     const struct exception_chain_link *earlier)
{
    if (earlier->message.len == 0 || has_type(earlier, "_queue.Empty") ||
        has_type(earlier, "queue.Empty") || role_of(later) == FAULT_DEATH) {
        return true;
    }
    return may_stand_alone(later) &&
           (later->repeats || (is_expected_miss(earlier) && !is_about_something_unset(later)));
}

/* Like line_prefix_after, but empty if the mark is not there. */
static const char *following(const char *text, const char *mark)
{
    return line_prefix_after(text, mark) ?: "";
}

/* Some exceptions only pass on how another process ended. */
static void read_child_status(struct fault *fault, char *const *code_dirs)
{
    const char *text = fault->cause;
    int worker_signal = known_messages_signal(following(text, "is killed by signal: "));
    int signal = known_messages_signal(following(text, "terminated with signal "))
                     ?: known_messages_signal(following(text, "died with <Signals."))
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

static void classify(struct fault *fault, const struct exception_chain_link *cause,
                     char *const *code_dirs)
{
    const struct known_message *shape = known_messages_of_exception(buf_str(&cause->message));
    if (!shape || fault->role == FAULT_AFTERMATH) {
        return;
    }
    fault->role = role_of(cause);
    fault->traits |= shape->traits & ~(unsigned)TRAIT_FATAL;
    fault->hint = shape->hint;
    fault->note = shape->note;
    if (fault->traits & TRAIT_NO_PLACE) {
        json_decref(TAKE(fault->frame));
        free(TAKE(fault->context));
    }
    if (fault->role == FAULT_DEATH || fault->role == FAULT_WRAPPER) {
        read_child_status(fault, code_dirs);
    }
}

static unsigned import_traits(const struct exception_chain_link *link)
{
    const char *message = buf_str(&link->message);
    bool is_import = str_starts(message, "ModuleNotFoundError: No module named '") ||
                     str_starts(message, "ImportError: cannot import name '") ||
                     (has_type(link, "ImportError") && strstr(message, ".so"));
    bool is_probe =
        link->frame ? str_eq(json_get_str(link->frame, "File"), "<string>") : link->frames == 1;
    return is_import ? TRAIT_IMPORT | (is_probe ? TRAIT_PROBE : 0) : 0;
}

/* `relation` is how the other end of the chain is named, unless the cause is the last. */
static void word_fault(struct fault *fault, const struct exception_chain_link *first,
                       const struct exception_chain_link *cause,
                       const struct exception_chain_link *last, const char *relation,
                       char *const *code_dirs)
{
    fault->cause = known_messages_tidy(buf_str(&cause->message));
    for (const struct exception_chain_link *link = cause; link <= last; link++) {
        frame_keep_deeper(&fault->frame, fault->frame, link->frame, code_dirs);
    }
    const struct exception_chain_link *other = cause == last ? first : last;
    SCOPED(freep) char *context = known_messages_tidy(buf_str(&other->message));
    if (*context && !str_eq(context, fault->cause)) {
        fault->context = xasprintf("%s %s", other == last ? relation : "while handling", context);
    }
    fault->traits |= first == last ? import_traits(cause) : 0;
    classify(fault, cause, code_dirs);
}

bool exception_chain_explain(const struct exception_chain *chain, struct fault *fault,
                             char *const *code_dirs)
{
    const struct exception_chain_link *first = chain->links.items;
    const struct exception_chain_link *cause = first;
    const struct exception_chain_link *last = first;
    bool in_sibling = false;
    for (size_t i = 1; i < chain->links.len && chain->links.items[i].message.len > 0; i++) {
        last = &chain->links.items[i];
        in_sibling |= last->joint == JOINT_SIBLING;
        cause = !in_sibling && replaces(last, cause) ? last : cause;
    }
    if (cause->message.len == 0) {
        return false;
    }
    word_fault(fault, first, cause, last, in_sibling ? "also" : "then", code_dirs);
    if (cause < last && !in_sibling && fault->role == FAULT_ERROR && may_stand_alone(last)) {
        fault->if_retried = fault_new(FAULT_ERROR, 0);
        word_fault(fault->if_retried, first, last, last, "", code_dirs);
    }
    return true;
}
