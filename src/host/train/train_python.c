/* The script's interpreter, and the environment around it. */
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "host/train/editable.h"
#include "host/train/installer.h"
#include "host/train/needs.h"
#include "host/train/packages.h"
#include "host/train/venv_cache.h"

#define LOCK_TIMEOUT_MS HOUR_MS
#define FIND_TIMEOUT_MS MINUTE_MS

struct setup {
    struct train *train;
    enum needs_mode mode;
    struct needs needs;
    char *named_python;    /* that of the command's program, if the user gave its path */
    struct venv_base base; /* all zeros if there is no Python to ask */
    struct strv path;      /* where the script finds packages; it grows at the front */
    struct strv provided;  /* the user's editable packages that lead into the source folder */
    bool has_project;      /* one of them is the source folder itself */
};

static void setup_done(struct setup *setup)
{
    needs_done(&setup->needs);
    free(setup->named_python);
    venv_base_done(&setup->base);
    strv_done(&setup->path);
    strv_done(&setup->provided);
}

/* A program that is named by its path counts as if its environment were activated. */
static char *find_named_python(const struct handoff *handoff)
{
    const char *program = handoff->command.len > 0 ? handoff->command.items[0] : "";
    return handoff->source_dir && *program == '/' ? venv_python_of(program) : NULL;
}

/* The original would import the files that the user goes on editing. */
static void adopt_named_program(const struct setup *setup)
{
    struct handoff *handoff = &setup->train->handoff;
    char **program = &handoff->command.items[0];
    const char *name = str_eq(*program, setup->named_python) ? "python" : path_base(*program);
    SCOPED(freep) char *own = xasprintf("%s/bin/%s", handoff->python_env, name);
    if (fs_exists(own)) {
        str_assign(program, own);
    }
}

static bool read_needs(struct setup *setup, struct error *err)
{
    const struct train *train = setup->train;
    const struct handoff *handoff = &train->handoff;
    if (!needs_read_mode(&train->env, &setup->mode, err)) {
        return false;
    }
    /* An image's other interpreter is run as it is, and would not see what the job installs. */
    setup->named_python = find_named_python(handoff);
    bool runs_project = handoff->command.len > 0 && handoff->source_dir &&
                        (handoff->python_env || !setup->named_python);
    if (train->kind == ENTRY_COMMAND && !runs_project) {
        return true;
    }
    const struct needs_options options = {
        .dir = train->config.code_dir,
        .uv_project = handoff->python_env ? handoff->uv_project : NULL,
        .uv_root = handoff->project_copy,
        .mode = setup->mode,
        .env = &train->env,
        .command = &handoff->command,
        .may_write = handoff->python_env != NULL,
    };
    return needs_read(&setup->needs, &options, err);
}

/* A uv project is seldom activated. Its interpreter is that of its .venv, which was not copied, or
 * one that fits its requires-python. Returns NULL if uv knows of none. */
static char *ask_uv_for_python(const struct setup *setup)
{
    const struct train *train = setup->train;
    const char *source = train->handoff.source_dir;
    const char *dir = source && fs_is_dir(source) ? source : train->config.code_dir;
    SCOPED(strv_done) struct strv env = {0};
    strv_extend(&env, train->env.items);
    if (setup->needs.run.kind == UV_RUN_PROJECT && !strv_has(&train->handoff.command, "--active")) {
        strv_setenv(&env, "VIRTUAL_ENV", NULL);
        strv_setenv(&env, "CONDA_PREFIX", NULL);
    }
    const struct proc_options options = {
        .argv = (char *[]){setup->needs.uv, "python", "find", NULL}, .env = env.items, .cwd = dir};
    SCOPED(proc_capture_done) struct proc_capture uv = {0};
    struct error unknown;
    bool found = proc_capture(&options, FIND_TIMEOUT_MS, MIB, &uv, &unknown) &&
                 uv.status.code == 0 && uv.out.len > 0;
    return found ? xstrdup(str_trim(uv.out.data)) : NULL;
}

/* An environment's other programs come with its interpreter. */
static void put_beside_on_path(struct train *train, const char *python)
{
    SCOPED(freep) char *bin = path_dir(python);
    SCOPED(freep) char *settings = path_join(bin, "../pyvenv.cfg");
    if (fs_exists(settings)) {
        variables_prepend(&train->env, "PATH", bin);
    }
}

static bool probe(struct setup *setup, struct error *err)
{
    struct train *train = setup->train;
    struct needs *needs = &setup->needs;
    if (setup->named_python) {
        put_beside_on_path(train, setup->named_python);
        return venv_ask(setup->named_python, &train->env, &setup->base, err);
    }
    SCOPED(freep)
    char *python = needs->lock && train->handoff.python_env ? ask_uv_for_python(setup) : NULL;
    if (!python) {
        /* `uv run` can download an interpreter, and then makes the environment itself. */
        needs->lock = needs->lock && needs->run.kind == UV_RUN_NONE;
        return venv_probe(&train->env, &setup->base, err);
    }
    SCOPED(freep) char *bin = path_dir(python);
    SCOPED(freep) char *usual = NULL;
    if (!venv_find(&train->env, &usual, err) || !path_below(usual, bin)) {
        log_info("using %s, which uv names for this project", python);
        put_beside_on_path(train, python);
    }
    return venv_ask(python, &train->env, &setup->base, err);
}

static void subtract_installed(struct setup *setup)
{
    const struct handoff *handoff = &setup->train->handoff;
    struct needs *needs = &setup->needs;
    strv_extend(&setup->path, setup->base.path.items);
    if (!needs->project && !needs->pyproject.name && !needs_packages(needs)) {
        return;
    }
    SCOPED_JSON json_t *installed = packages_list(&setup->path);
    SCOPED_JSON json_t *editable = packages_editable(&setup->path);
    const char *name;
    const json_t *dir;
    json_object_foreach(handoff->python_env && handoff->source_dir ? editable : NULL, name, dir) {
        const char *inside = path_below(json_string_value(dir), handoff->source_dir);
        SCOPED(freep) char *copy = inside ? path_join(needs->dir, inside) : NULL;
        if (copy && fs_exists(copy)) {
            strv_add(&setup->provided, name);
            setup->has_project |= !*inside;
        }
    }
    if (setup->has_project && handoff->command.len > 0 && !needs->is_editable) {
        free(TAKE(needs->project));
    }
    needs_subtract(needs, installed, setup->has_project);
}

static struct installer installer_for(const struct setup *setup, const char *python,
                                      const char *prefix, const char *site)
{
    const struct strv *sites = &setup->base.site_dirs;
    return (struct installer){
        .train = setup->train,
        .python = python,
        .uv = setup->needs.uv,
        .prefers_pip = !site && (sites->len != 1 || access(sites->items[0], W_OK) < 0),
        .has_uv_sources = setup->needs.pyproject.has_uv_sources,
        .prefix = prefix,
        .site = site,
        .inherited = &setup->path,
    };
}

/* Installs all but what a layer has taken care of. */
static bool install_rest(const struct setup *setup, const struct installer *installer,
                         bool has_layer, struct error *err)
{
    const struct needs *needs = &setup->needs;
    bool project_brings_all = needs->project && !needs->has_hashes && !needs->lock;
    return (has_layer || project_brings_all || train_install_packages(installer, needs, err)) &&
           train_install_project(installer, needs, &setup->provided, err);
}

struct layer_lock {
    const char *layer;
    int fd;
};

static bool take_lock(void *arg, struct progress *progress, struct error *err)
{
    struct layer_lock *lock = arg;
    return venv_cache_lock(lock->layer, progress, &lock->fd, err);
}

/* An editable install has built files in this attempt's copy of the code, which the next lacks. */
static bool can_be_reused(const char *site)
{
    SCOPED(strv_done) struct strv dirs = {0};
    strv_add(&dirs, site);
    SCOPED_JSON json_t *editable = packages_editable(&dirs);
    return json_object_size(editable) == 0;
}

static bool build_layer(const struct setup *setup, const char *layer, struct error *err)
{
    SCOPED(freep) char *python = path_join(layer, "bin/python");
    SCOPED(freep) char *site = venv_site_dir(&setup->base, layer);
    const struct installer installer = installer_for(setup, python, layer, site);
    if (venv_create(&setup->base, layer, NULL, err) &&
        train_install_packages(&installer, &setup->needs, err) &&
        (!can_be_reused(site) || venv_cache_publish(layer, err))) {
        return true;
    }
    struct error ignored;
    tree_remove(layer, &ignored);
    return false;
}

static bool ensure_layer(const struct setup *setup, const char *layer, struct error *err)
{
    struct layer_lock lock = {layer, -1};
    bool ok = venv_cache_is_ready(layer) ||
              (runner_prepare(setup->train->runner, take_lock, &lock, LOCK_TIMEOUT_MS, err) &&
               (venv_cache_is_ready(layer) || build_layer(setup, layer, err)));
    fd_close(&lock.fd);
    return ok;
}

/* What names a path or a URL may differ from job to job, but is the same for a job's attempts. */
static char *locate_layer(const struct setup *setup)
{
    const struct train *train = setup->train;
    SCOPED(buf_done) struct buf key = {0};
    if (!needs_packages(&setup->needs)) {
        return NULL;
    }
    const char *cache = needs_describe(&setup->needs, &key) ? train->handoff.python_cache
                        : setup->needs.project              ? NULL
                                                            : train->handoff.python_kept;
    return cache ? venv_cache_locate(&setup->base, cache, &key, &train->env) : NULL;
}

static void put_on_path(struct setup *setup, const char *dir)
{
    struct strv path = {0};
    strv_add_owned(&path, venv_site_dir(&setup->base, dir));
    strv_extend(&path, setup->path.items);
    strv_done(&setup->path);
    setup->path = path;
}

/* An environment inside the code folder would be on another mount than uv's cache, so that uv would
 * have to copy each file. */
static void direct_uv(const struct setup *setup)
{
    struct train *train = setup->train;
    const char *dir = train->handoff.python_env;
    if (setup->needs.run.kind != UV_RUN_NONE && setup->needs.lock) {
        strv_setenv(&train->env, "UV_PROJECT_ENVIRONMENT", dir);
        strv_setenv(&train->env, "UV_PYTHON", train->python);
        strv_setenv(&train->env, "UV_NO_SYNC", "1");
    } else if (setup->needs.run.kind != UV_RUN_NONE || train->handoff.uv_project) {
        /* The .venv in a project's copy is a link to the user's, which must not change. */
        SCOPED(freep) char *own = path_join(dir, "uv");
        strv_setenv(&train->env, "UV_PROJECT_ENVIRONMENT", own);
    }
}

static bool enter_own_environment(struct setup *setup, struct error *err)
{
    struct train *train = setup->train;
    const struct handoff *handoff = &train->handoff;
    const struct venv_base *base = &setup->base;
    const char *dir = handoff->python_env;
    venv_activate(&train->env, dir);
    train->python = path_join(dir, "bin/python");
    if (handoff->uv_project) {
        variables_set_default(&train->env, "UV_PROJECT", handoff->uv_project);
    }
    const struct installer locker = installer_for(setup, base->executable, dir, NULL);
    if (!train_check_lock(&locker, &setup->needs, err)) {
        return false;
    }
    SCOPED(freep) char *layer = locate_layer(setup);
    if (layer && !ensure_layer(setup, layer, err)) {
        return false;
    }
    if (layer) {
        put_on_path(setup, layer);
    }
    const struct editable_copy copies[] = {{handoff->source_dir, train->config.code_dir},
                                           {handoff->project_dir, handoff->project_copy}};
    size_t count = setup->mode == NEEDS_ONLY_REQUIREMENTS ? 0 : ARRAY_LEN(copies);
    SCOPED(freep) char *site = venv_site_dir(base, dir);
    const struct installer installer = installer_for(setup, train->python, dir, site);
    if (!venv_create(base, dir, layer, err) || !venv_adopt_scripts(base, dir, layer, err) ||
        !editable_redirect(base, dir, copies, count, err) ||
        !install_rest(setup, &installer, layer != NULL, err)) {
        return false;
    }
    put_on_path(setup, dir);
    direct_uv(setup);
    if (setup->named_python) {
        adopt_named_program(setup);
    }
    return true;
}

static bool install_in_place(struct setup *setup, struct error *err)
{
    struct train *train = setup->train;
    if (train->kind == ENTRY_COMMAND) {
        train->python = xstrdup(setup->base.executable);
    }
    const struct installer installer =
        installer_for(setup, train->python, setup->base.prefix, NULL);
    if (!train_check_lock(&installer, &setup->needs, err) ||
        !install_rest(setup, &installer, false, err)) {
        return false;
    }
    /* An installer may have made a folder that was not on the path, such as the user site. */
    if (needs_packages(&setup->needs) && !train->alone && setup->base.executable) {
        SCOPED(venv_base_done) struct venv_base now = {0};
        struct error unchanged;
        if (venv_ask(setup->base.executable, &train->env, &now, &unchanged)) {
            now.path = TAKE_AND_SET(setup->path, now.path);
        }
    }
    return true;
}

/* Lets the script import a project's src/ without a build. That comes last on the path, as after an
 * editable install, unless another copy of the project would then be found first. */
static bool add_src_folder(const struct setup *setup, struct error *err)
{
    struct train *train = setup->train;
    const char *name = setup->needs.pyproject.name;
    SCOPED(freep) char *src = path_join(train->config.code_dir, "src");
    SCOPED(freep) char *marker = path_join(src, "__init__.py");
    if (!name || setup->has_project || setup->needs.project || !fs_is_dir(src) ||
        fs_exists(marker)) {
        return true;
    }
    SCOPED_JSON json_t *installed = packages_list(&setup->base.path);
    if (train->handoff.python_env && !json_object_get(installed, name)) {
        SCOPED(buf_done) struct buf line = {0};
        buf_add_str(&line, "import os, sys; sys.path.append(");
        venv_add_path_literal(&line, src);
        buf_add_char(&line, ')');
        return venv_add_start_line(&setup->base, train->handoff.python_env, line.data, err);
    }
    SCOPED(freep) char *package = path_join(src, name);
    for (char *dash = package + strlen(src); (dash = strchr(dash, '-'));) {
        *dash = '_';
    }
    if (fs_is_dir(package)) {
        variables_prepend(&train->env, "PYTHONPATH", src);
    }
    return true;
}

/* A shell script, or a program from elsewhere, may well start another interpreter. */
static bool runs_our_python(const struct setup *setup)
{
    const struct train *train = setup->train;
    if (train->kind != ENTRY_COMMAND || setup->named_python ||
        setup->needs.run.kind != UV_RUN_NONE) {
        return true;
    }
    const struct strv *command = &train->handoff.command;
    SCOPED(freep)
    char *program = command->len > 0 ? proc_which(command->items[0], train->env.items) : NULL;
    SCOPED(freep) char *python = program ? venv_python_of(program) : NULL;
    SCOPED(freep) char *bin = path_dir(train->python ?: "");
    return python && path_below(python, bin);
}

static void report_python(const struct setup *setup)
{
    const struct train *train = setup->train;
    const struct venv_base *base = &setup->base;
    bool is_left_to_uv = setup->needs.run.kind != UV_RUN_NONE && !setup->needs.lock;
    if (train->alone || !base->executable || is_left_to_uv) {
        return;
    }
    SCOPED(strv_done) struct strv path = {0};
    strv_split(&path, strv_getenv(&train->env, "PYTHONPATH") ?: "", ":");
    strv_extend(&path, setup->path.items);
    SCOPED(freep) char *version = xstrndup(base->version, strcspn(base->version, " "));
    SCOPED_JSON json_t *packages = packages_list(&path);
    script_report_python(train->report_fd, base->executable, version, runs_our_python(setup),
                         packages);
}

bool train_prepare_python(struct train *train, struct error *err)
{
    SCOPED(setup_done) struct setup setup = {.train = train};
    const struct needs *needs = &setup.needs;
    bool is_own = train->handoff.python_env != NULL;
    bool is_python = train->kind != ENTRY_COMMAND;
    if (!read_needs(&setup, err) ||
        (is_python && !is_own && !venv_find(&train->env, &train->python, err))) {
        return false;
    }
    /* Alone, there is nobody to report to, and a start of Python is saved. */
    bool asks = !train->alone || needs_packages(needs) || needs->project;
    if (asks && !probe(&setup, err)) {
        if (is_own && !is_python && err->kind != ERROR_NOT_FOUND) {
            log_warning("the job gets no Python environment of its own: %s", err->text);
        }
        if (is_own || !is_python || needs->lock) {
            return !is_python;
        }
    }
    subtract_installed(&setup);
    /* Going on would fetch private names from the public index. */
    if ((needs->requirements || needs->dependencies) &&
        !str_empty(strv_getenv(&train->env, "CA_REPOSITORY_ARN"))) {
        return error_set(err, ERROR_INVALID,
                         "CA_REPOSITORY_ARN is set, but Spotter cannot log in to CodeArtifact; "
                         "unset it, and give pip the repository in PIP_INDEX_URL or pip.conf");
    }
    if (!(is_own ? enter_own_environment(&setup, err) : install_in_place(&setup, err)) ||
        !add_src_folder(&setup, err)) {
        return false;
    }
    report_python(&setup);
    return true;
}
