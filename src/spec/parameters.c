#include "spec/parameters.h"

#include <ctype.h>
#include <string.h>

#include "base/path.h"
#include "base/str.h"
#include "spec/request.h"
#include "spec/tuning.h"

static bool is_number(const char *word)
{
    char *end;
    (void)strtod(word, &end);
    return end != word && !*end;
}

static bool is_option(const char *word)
{
    return word[0] == '-' && word[1] && !is_number(word);
}

/* The length of the name that `text` starts with. Hydra's names may hold '.', '/' and '@'. */
static size_t name_len(const char *text)
{
    size_t len = 0;
    while (isalpha((unsigned char)text[len]) || text[len] == '_' ||
           (len > 0 && text[len] && strchr("0123456789-./@", text[len]))) {
        len++;
    }
    return len;
}

static const char *skip_signs(const char *word)
{
    return word + strspn(word, "-+");
}

static bool is_pair(const char *word)
{
    const char *name = skip_signs(word);
    return name_len(name) > 0 && name[name_len(name)] == '=';
}

bool parameters_is_script(const char *word)
{
    static const char *const endings[] = {".py", ".sh", ".R", ".r", ".jl", ".js", ".ipynb"};
    for (size_t i = 0; i < ARRAY_LEN(endings); i++) {
        if (str_ends(word, endings[i])) {
            return !is_option(word) && !is_pair(word);
        }
    }
    return false;
}

/* A file that follows a long option may be that option's value, so "-m MODULE" is the better sign.
 */
size_t parameters_script_end(const struct strv *command)
{
    size_t after_module = 0;
    size_t after_doubtful = 0;
    for (size_t i = 0; i < command->len; i++) {
        const char *before = i > 0 ? command->items[i - 1] : "";
        if (parameters_is_script(command->items[i])) {
            if (!str_starts(before, "--") || is_pair(before)) {
                return i + 1;
            }
            after_doubtful = after_doubtful ?: i + 1;
        } else if ((str_eq(before, "-m") || str_eq(before, "-c")) && !after_module) {
            after_module = i + 1;
        }
    }
    return after_module ?: after_doubtful;
}

/* The options of `uv run`, `conda run` and their like take a value, apart from these. */
static bool is_runners_switch(const char *word)
{
    static const char *const switches[] = {
        "--",        "--active",      "--dev",    "--exact",   "--frozen",  "--isolated",
        "--offline", "--live-stream", "--locked", "--refresh", "--upgrade", "--quiet",
        "--verbose", "--reinstall",   "-q",       "-U",        "-v",        "--only-dev"};
    for (size_t i = 0; i < ARRAY_LEN(switches); i++) {
        if (str_eq(word, switches[i])) {
            return true;
        }
    }
    return strchr(word, '=') || str_starts(word, "--all-") ||
           (str_starts(word, "--no-") && !str_eq(word, "--no-extra") &&
            !str_eq(word, "--no-group"));
}

/* Returns where the program of "TOOL run [OPTION...] PROGRAM" is, and 0 for any other command. */
static size_t skip_runner(const struct strv *command)
{
    static const char *const tools[] = {"conda",  "hatch", "mamba",  "micromamba", "pdm",
                                        "pipenv", "pixi",  "poetry", "uv"};
    bool is_runner = false;
    for (size_t i = 0; i < ARRAY_LEN(tools) && command->len > 2; i++) {
        is_runner |= str_eq(path_base(command->items[0]), tools[i]);
    }
    if (!is_runner || !str_eq(command->items[1], "run")) {
        return 0;
    }
    size_t at = 2;
    while (at < command->len && is_option(command->items[at])) {
        at += is_runners_switch(command->items[at]) ? 1 : 2;
    }
    return MIN(at, command->len - 1);
}

size_t parameters_first_argument(const struct strv *command)
{
    size_t plain = skip_runner(command) + 1;
    while (plain < command->len && !is_option(command->items[plain]) &&
           !is_pair(command->items[plain])) {
        plain++;
    }
    return parameters_script_end(command) ?: plain;
}

const char *parameters_script(const struct spec *spec)
{
    size_t end = spec->is_own_command ? parameters_script_end(&spec->command) : 0;
    const char *word = end > 0 ? spec->command.items[end - 1] : "";
    return parameters_is_script(word) ? str_after(word, "./") ?: word : NULL;
}

/* An option takes one word, or all of a row of numbers, as in "--betas 0.9 0.99". */
static size_t count_values(char *const *words, size_t count)
{
    size_t numbers = 0;
    while (numbers < count && is_number(words[numbers])) {
        numbers++;
    }
    return numbers ?: count > 0 && !is_option(*words) && !is_pair(*words);
}

static void read_words(json_t *parameters, const struct strv *words, size_t first)
{
    for (size_t i = first; i < words->len; i++) {
        const char *word = words->items[i];
        const char *name = skip_signs(word);
        size_t len = name_len(name);
        if (is_pair(word)) {
            json_object_setn_new(parameters, name, len, json_text(name + len + 1));
        } else if (is_option(word) && len > 0 && !name[len]) {
            SCOPED(buf_done) struct buf value = {0};
            size_t count = count_values(words->items + i + 1, words->len - i - 1);
            for (size_t n = 0; n < count; n++) {
                buf_printf(&value, "%s%s", n > 0 ? " " : "", words->items[++i]);
            }
            if (count > 0 || str_starts(word, "--")) {
                json_set_str(parameters, name, count > 0 ? buf_str(&value) : "true");
            }
        }
    }
}

json_t *spec_parameters(const struct spec *spec)
{
    json_t *parameters = json_object();
    const char *name;
    const json_t *encoded;
    json_object_foreach(json_object_get(spec->request, "HyperParameters"), name, encoded) {
        if (!str_starts(name, "sagemaker_") && !str_eq(name, TUNING_METRIC_PARAMETER)) {
            SCOPED(freep) char *value = request_hyperparameter(spec->request, name);
            json_set_str(parameters, name, value);
        }
    }
    /* The command of a remote function is the SDK's bootstrap. */
    if (spec_is_remote_function(spec)) {
        return parameters;
    }
    read_words(parameters, &spec->command, parameters_first_argument(&spec->command));
    read_words(parameters, &spec->arguments, 0);
    return parameters;
}
