#include "cli/program.h"

#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "cli/job_flags.h"
#include "spec/parameters.h"
#include "spec/request.h"
#include "sys/proc.h"

/* A program may be named from --source-dir, as in the SDK, or from the working directory. */
static char *locate(const json_t *settings, const char *name)
{
    const char *source = json_get_str(settings, SETTING_SOURCE_DIR);
    SCOPED(freep) char *in_source = source && name[0] != '/' ? path_join(source, name) : NULL;
    return xstrdup(in_source && fs_is_file(in_source) ? in_source : name);
}

/* NULL unless `path` is a file. The file itself may be a link, and is not followed. */
static char *real_folder_of(const char *path)
{
    SCOPED(freep) char *parent = path_dir(path);
    return fs_is_file(path) ? realpath(parent, NULL) : NULL;
}

static bool refuse_entry(const char *entry, struct error *err)
{
    if (fs_is_dir(entry)) {
        return error_set(err, ERROR_INVALID, "%s is a folder; name the script in it", entry);
    }
    error_set(err, ERROR_NOT_FOUND, "there is no script %s", entry);
    if (strchr(entry, '/') || parameters_is_script(entry)) {
        return error_hint(err, "check its path");
    }
    return error_hint(
        err, "name the script alone, or put -- before a command: spotter run -- %s ...", entry);
}

static bool set_entry(json_t *request, json_t *settings, const char *entry, struct error *err)
{
    const char *source = json_get_str(settings, SETTING_SOURCE_DIR);
    SCOPED(freep) char *found = locate(settings, entry);
    SCOPED(freep) char *folder = real_folder_of(found);
    if (!folder) {
        return refuse_entry(entry, err);
    }
    const char *inside = path_below(folder, source ?: folder);
    if (!inside) {
        return error_set(err, ERROR_INVALID,
                         "%s is outside the source folder %s; name a --source-dir that holds it",
                         entry, source);
    }
    SCOPED(freep) char *program = path_join(inside, path_base(found));
    request_set_hyperparameter(request, "sagemaker_program", program);
    return source || job_flags_set_source_dir(settings, folder, err);
}

static void set_words(json_t *settings, const char *key, char *const *words, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(list, json_text(words[i]));
    }
    json_object_set_new(settings, key, list);
}

/* The job's copy of the source folder leaves out Python environments. */
static bool is_copied(const char *folder, const char *source)
{
    SCOPED(freep) char *venv = path_join(folder, "../pyvenv.cfg");
    SCOPED(freep) char *conda = path_join(folder, "../conda-meta");
    return path_below(folder, source) && !fs_exists(venv) && !fs_exists(conda);
}

/* The script's own arguments are kept apart, so that `resume` can change them. */
static void set_command(json_t *settings, const struct strv *words)
{
    size_t count = parameters_first_argument(words);
    set_words(settings, SETTING_COMMAND, words->items, count);
    set_words(settings, SETTING_ARGUMENTS, words->items + count, words->len - count);

    /* The job runs in another folder, from which the path as typed may lead nowhere. */
    const char *name = words->items[0];
    SCOPED(freep) char *found = locate(settings, name);
    SCOPED(freep) char *folder = *name != '/' && strchr(name, '/') ? real_folder_of(found) : NULL;
    if (folder && !is_copied(folder, json_get_str(settings, SETTING_SOURCE_DIR))) {
        SCOPED(freep) char *path = path_join(folder, path_base(name));
        json_array_set_new(json_object_get(settings, SETTING_COMMAND), 0, json_text(path));
    }
}

enum first_word {
    WORD_PROGRAM,      /* of the machine, the image or a Python environment */
    WORD_OWN_PROGRAM,  /* an executable file that is copied with the source folder */
    WORD_PLAIN_SCRIPT, /* a file that is no command, so it can only be an ENTRY */
};

static enum first_word classify(const json_t *settings, const char *name)
{
    SCOPED(freep) char *found = locate(settings, name);
    SCOPED(freep) char *folder = real_folder_of(found);
    if (!folder) {
        /* A program may yet be installed with the job's dependencies, but a script is missing. */
        SCOPED(freep) char *on_path = proc_which(name, NULL);
        bool is_missing =
            parameters_is_script(name) && !on_path && !json_get_str(settings, SETTING_IMAGE);
        return is_missing || !*name ? WORD_PLAIN_SCRIPT : WORD_PROGRAM;
    }
    if (!strchr(name, '/') || access(found, X_OK) < 0) {
        return WORD_PLAIN_SCRIPT;
    }
    SCOPED(freep) char *here = realpath(".", NULL);
    if (is_copied(folder, json_get_str(settings, SETTING_SOURCE_DIR) ?: here ?: "")) {
        return WORD_OWN_PROGRAM;
    }
    return parameters_is_script(name) ? WORD_PLAIN_SCRIPT : WORD_PROGRAM;
}

bool program_set(json_t *request, json_t *settings, const struct strv *words, bool may_be_command,
                 struct error *err)
{
    const char *name = words->items[0];
    SCOPED(freep) char *found = locate(settings, name);
    bool is_for_shell = *name != '/' && strpbrk(name, " =") && !fs_is_file(found);
    if (may_be_command && is_for_shell) {
        return error_set(err, ERROR_INVALID,
                         "there is no program '%s', and no shell reads the command; give each word "
                         "by itself and variables with -e, or use: -- bash -c '...'",
                         name);
    }
    enum first_word kind = may_be_command ? classify(settings, name) : WORD_PLAIN_SCRIPT;
    if (kind != WORD_PLAIN_SCRIPT && !json_get_str(settings, SETTING_SOURCE_DIR) &&
        !job_flags_set_source_dir(settings, ".", err)) {
        return false;
    }
    if (kind == WORD_PROGRAM) {
        set_command(settings, words);
        return true;
    }
    if (words->len > 1) {
        set_words(settings, SETTING_ARGUMENTS, words->items + 1, words->len - 1);
    }
    return set_entry(request, settings, name, err);
}

/* The script or module that a command runs, or NULL. */
static const char *script_of(const struct strv *words)
{
    size_t end = parameters_script_end(words);
    return end > 1 && !str_eq(words->items[end - 2], "-c") ? words->items[end - 1] : NULL;
}

/* A shell hands its arguments to the commands of -c only if they ask for them. */
static bool ignores_arguments(const struct strv *command)
{
    size_t len = command->len;
    if (len < 3 || !str_ends(command->items[len - 2], "c") || *command->items[len - 2] != '-' ||
        !str_ends(command->items[len - 3], "sh")) {
        return false;
    }
    for (const char *at = command->items[len - 1]; (at = strchr(at, '$')); at++) {
        char name = at[at[1] == '{' ? 2 : 1];
        if (name && strchr("@*0123456789", name)) {
            return false;
        }
    }
    return true;
}

bool program_set_arguments(json_t *settings, const struct strv *words, struct error *err)
{
    SCOPED(strv_done) struct strv old = {0};
    json_to_strings(json_object_get(settings, SETTING_COMMAND), &old);
    bool may_name_it = old.len > 0 && words->len > 0;
    if (may_name_it && (str_eq(path_base(words->items[0]), path_base(old.items[0])) ||
                        (script_of(words) && str_eq(script_of(words), script_of(&old))))) {
        set_command(settings, words);
        return true;
    }
    if (may_name_it && ignores_arguments(&old)) {
        return error_set(err, ERROR_INVALID,
                         "the job's shell would not pass the ARGs on; give the whole command: "
                         "-- %s %s '...'",
                         old.items[old.len - 3], old.items[old.len - 2]);
    }
    size_t repeated = may_name_it && str_eq(words->items[0], old.items[old.len - 1]);
    set_words(settings, SETTING_ARGUMENTS, words->items + repeated, words->len - repeated);
    return true;
}

const char *program_title(const json_t *settings, const struct strv *words)
{
    const char *script = json_object_get(settings, SETTING_COMMAND) ? script_of(words) : NULL;
    return script ?: words->len > 0 ? words->items[0] : NULL;
}
