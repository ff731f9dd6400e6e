#include "observe/failure/fault.h"

#include <string.h>

#include "sys/proc.h"

struct fault *fault_new(enum fault_role role, unsigned traits)
{
    struct fault *fault = xcalloc(1, sizeof(*fault));
    fault->role = role;
    fault->traits = traits;
    fault->origin = ORIGIN_UNKNOWN;
    fault->process = NO_RANK;
    return fault;
}

void fault_free(struct fault *fault)
{
    if (fault) {
        free(fault->cause);
        free(fault->context);
        json_decref(fault->frame);
        buf_done(&fault->text);
        fault_free(fault->if_retried);
        free(fault);
    }
}

static void set_status(struct fault *fault, const char *who, struct proc_status status)
{
    SCOPED(freep) char *text = proc_status_text(status);
    free(fault->cause);
    fault->cause = xasprintf("%s%s", who, text);
    fault->signal = status.signal;
    fault->role = status.signal ? FAULT_DEATH : FAULT_EXIT;
    /* An exception about a child still ends the parent in the usual way. */
    if (!(fault->traits & TRAIT_EXCEPTION) || !status.signal) {
        fault->code = status.code;
    }
}

void fault_set_death(struct fault *fault, const char *who, int signal)
{
    set_status(fault, who, (struct proc_status){128 + signal, signal});
}

void fault_set_exit(struct fault *fault, int code)
{
    set_status(fault, "", (struct proc_status){code, 0});
}

void fault_set_retried(struct fault *fault)
{
    struct fault *later = TAKE(fault->if_retried);
    later->cause = TAKE_AND_SET(fault->cause, later->cause);
    later->context = TAKE_AND_SET(fault->context, later->context);
    later->frame = TAKE_AND_SET(fault->frame, later->frame);
    fault->traits = (fault->traits & ~(unsigned)(TRAIT_WRITE | TRAIT_SHARED)) | later->traits;
    fault->hint = later->hint;
    fault->note = later->note;
    fault_free(later);
}

static void drop_middle(struct buf *text)
{
    static const char gap[] = "\n[...]";
    char *from = strchr(text->data + text->len / 4, '\n');
    const char *to = strchr(text->data + text->len * 3 / 4, '\n');
    if (from && to && to - from > (ptrdiff_t)sizeof(gap)) {
        size_t left = strlen(to);
        char *after_gap = mempcpy(from, gap, strlen(gap));
        memmove(after_gap, to, left);
        buf_set_len(text, (size_t)(after_gap - text->data) + left);
    }
}

void fault_add_line(struct fault *fault, const char *line)
{
    buf_add(&fault->text, line, strnlen(line, FAULT_CAUSE_MAX_BYTES));
    buf_add_char(&fault->text, '\n');
    if (fault->text.len > FAULT_TEXT_MAX_BYTES) {
        drop_middle(&fault->text);
    }
}

bool faults_is_far(const struct faults *faults, const struct fault *fault)
{
    return faults->lines - fault->before.all >= FAULT_FAR_LINES;
}

/* An old one that ended nothing; else one from the middle of the commonest role, since both the
 * first and the last of a role can be the cause. */
static size_t least_useful(const struct faults *faults)
{
    size_t counts[FAULT_ROLES] = {0};
    enum fault_role commonest = FAULT_ERROR;
    for (size_t i = 0; i < faults->list.len; i++) {
        const struct fault *fault = faults->list.items[i];
        if (faults_is_far(faults, fault) && !(fault->traits & TRAIT_FATAL)) {
            return i;
        }
        if (++counts[fault->role] > counts[commonest]) {
            commonest = fault->role;
        }
    }
    size_t at = 0;
    for (size_t skip = counts[commonest] / 2;
         faults->list.items[at]->role != commonest || skip--;) {
        at++;
    }
    return at;
}

void faults_add(struct faults *faults, struct fault *fault)
{
    if (faults->list.len == FAULTS_MAX) {
        size_t at = least_useful(faults);
        struct fault **slot = &faults->list.items[at];
        fault_free(*slot);
        memmove(slot, slot + 1, (--faults->list.len - at) * sizeof(*slot));
    }
    VEC_PUSH(&faults->list, fault);
    struct fault **items = faults->list.items;
    for (size_t at = faults->list.len - 1; at > 0 && items[at - 1]->order > fault->order; at--) {
        items[at] = items[at - 1];
        items[at - 1] = fault;
    }
}

void faults_done(struct faults *faults)
{
    VEC_EACH(fault, &faults->list) {
        fault_free(*fault);
    }
    free(faults->list.items);
}
