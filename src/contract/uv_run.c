#include "contract/uv_run.h"

#include <string.h>

#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"

static const struct option_row {
    const char *name;
    bool has_value;
    bool selects;
} options[] = {
    {"--extra", true, true},       {"--no-extra", true, true},
    {"--group", true, true},       {"--no-group", true, true},
    {"--only-group", true, true},  {"--all-extras", false, true},
    {"--all-groups", false, true}, {"--all-packages", false, true},
    {"--no-dev", false, true},     {"--no-default-groups", false, true},
    {"--offline", false, true},    {"--env-file", true, false},
    {"--with", true, false},       {"--frozen", false, false},
    {"--no-sync", false, false},   {"--locked", false, false},
    {"--active", false, false},    {"--module", false, false},
    {"-m", false, false},          {"--quiet", false, false},
    {"-q", false, false},
};

static const struct option_row *find_option(const char *word)
{
    SCOPED(freep) char *name = xstrndup(word, strcspn(word, "="));
    for (size_t i = 0; i < ARRAY_LEN(options); i++) {
        if (str_eq(name, options[i].name)) {
            return &options[i];
        }
    }
    return NULL;
}

void uv_run_parse(const struct strv *command, struct uv_run *run)
{
    char *const *words = command->items;
    if (command->len == 0 || !str_eq(path_base(words[0]), "uv")) {
        return;
    }
    run->kind = UV_RUN_OTHER;
    if (!str_eq(words[1], "run")) {
        return;
    }
    for (words += 2; *words && **words == '-' && !str_eq(*words, "--"); words++) {
        const struct option_row *option = find_option(*words);
        size_t extra = option && option->has_value && !strchr(*words, '=') ? 1 : 0;
        if (!option || !words[extra]) {
            return;
        }
        for (size_t i = 0; option->selects && i <= extra; i++) {
            strv_add(&run->selection, words[i]);
        }
        run->frozen |= str_eq(*words, "--frozen") || str_eq(*words, "--no-sync");
        run->locked |= str_eq(*words, "--locked");
        words += extra;
    }
    run->kind = UV_RUN_PROJECT;
}

void uv_run_done(struct uv_run *run)
{
    strv_done(&run->selection);
}
