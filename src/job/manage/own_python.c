#include "job/manage/own_python.h"

#include <unistd.h>

#include "base/log.h"
#include "base/str.h"
#include "host/train/venv.h"
#include "spec/request.h"

/* These decide which interpreter starts, and which packages and libraries it finds. */
static const char *const variables[] = {
    "PATH",       "VIRTUAL_ENV",    "CONDA_PREFIX",     "CONDA_DEFAULT_ENV", "PYENV_VERSION",
    "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYTHONPATH",        "LD_LIBRARY_PATH",
};

static char *find_python(void)
{
    struct error absent;
    char *python = NULL;
    venv_find(&(struct strv){0}, &python, &absent);
    return python;
}

/* A value that is not UTF-8 cannot be stored, and is left to the shell. */
static void record_variable(json_t *record, const char *name)
{
    const char *value = getenv(name);
    json_object_set_new(record, name, value ? json_string(value) : json_null());
}

void own_python_record(const json_t *request, json_t *settings)
{
    if (json_get_str(settings, SETTING_IMAGE) || request_get(request, "Environment.PATH")) {
        json_object_del(settings, SETTING_PYTHON);
        json_object_del(settings, SETTING_PYTHON_VARIABLES);
        return;
    }
    SCOPED(freep) char *python = json_get_str(settings, SETTING_PYTHON) ? NULL : find_python();
    if (python) {
        json_set_str(settings, SETTING_PYTHON, python);
        json_t *record = json_ensure_object(settings, SETTING_PYTHON_VARIABLES);
        for (size_t i = 0; i < ARRAY_LEN(variables); i++) {
            record_variable(record, variables[i]);
        }
    }
}

void own_python_resume(const char *name, json_t *settings)
{
    const char *own = json_get_str(settings, SETTING_PYTHON);
    SCOPED(freep) char *here = find_python();
    if (!own) {
        return;
    }
    if (access(own, X_OK) < 0) {
        log_warning("%s ran under %s, which is gone; using %s", name, own, here ?: "none");
        json_object_del(settings, SETTING_PYTHON);
        json_object_del(settings, SETTING_PYTHON_VARIABLES);
    } else if (!str_eq(own, here)) {
        log_info("using %s, as %s did; for this shell's Python, add -e PATH=\"$PATH\"", own, name);
    } else {
        /* This shell has the job's own Python, so a variable that it sets anew may be the fix. */
        for (size_t i = 0; i < ARRAY_LEN(variables); i++) {
            if (getenv(variables[i])) {
                record_variable(json_object_get(settings, SETTING_PYTHON_VARIABLES), variables[i]);
            }
        }
    }
}
