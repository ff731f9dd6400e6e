#include "host/train/venv.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "base/vec.h"
#include "contract/variables.h"
#include "sys/proc.h"

#define PROBE_TIMEOUT_MS (2 * MINUTE_MS)
#define SCRIPT_MAX_BYTES MIB

/* Named to be read last, after the .pth files of what is installed beside it. */
#define CHAIN_FILE "zzz-spotter.pth"

/* Older kernels cut a longer #! line. */
enum { SHEBANG_MAX_BYTES = 127 };

/* Imports nothing that start-up has not. Each field follows a NUL, which sets it apart from
 * anything that a sitecustomize prints, and the lists follow an empty field. /usr/bin is left out
 * of the scripts because its programs belong to the system. */
static const char probe_program[] =
    "import os, site, sys\n"
    "real = os.path.realpath(sys.executable)\n"
    "sites = site.getsitepackages() if hasattr(site, 'getsitepackages') else sys.path\n"
    "scripts = ['/usr/local/bin' if sys.prefix == '/usr' else sys.prefix + '/bin']\n"
    "if site.ENABLE_USER_SITE:\n"
    "    sites = sites + [site.getusersitepackages()]\n"
    "    scripts.insert(0, site.getuserbase() + '/bin')\n"
    "sites = [os.path.abspath(p) for p in sites]\n"
    "fields = [sys.executable, real, getattr(sys, '_home', None) or os.path.dirname(real),\n"
    "          sys.prefix, os.path.basename(os.path.dirname(os.__file__)), sys.version,\n"
    "          *scripts, '', *[p for p in sys.path if p in sites], '',\n"
    "          *[p for p in sys.path if os.path.isabs(p)]]\n"
    "os.write(1, os.fsencode('\\0' + '\\0'.join(fields) + '\\0'))\n";

static const char *const python_names[] = {"python", "python3"};

static bool no_python(struct error *err)
{
    return error_set(err, ERROR_NOT_FOUND,
                     "neither python nor python3 is on PATH; install Python 3, or activate the "
                     "environment that has it");
}

bool venv_find(const struct strv *env, char **ret_python, struct error *err)
{
    char *python =
        proc_which(python_names[0], env->items) ?: proc_which(python_names[1], env->items);
    if (!python) {
        return no_python(err);
    }
    *ret_python = python;
    return true;
}

static bool read_answer(const struct buf *answer, struct venv_base *ret_base)
{
    struct venv_base base = {0};
    char **const fields[] = {&base.executable, &base.binary,   &base.home,
                             &base.prefix,     &base.lib_name, &base.version};
    struct strv *list = &base.script_dirs;
    const char *end = buf_str(answer) + answer->len;
    size_t count = 0;
    for (const char *at = strchr(buf_str(answer), '\0') + 1; at < end; at += strlen(at) + 1) {
        if (at + strlen(at) == end) {
            break; /* printed on the way out */
        }
        if (count < ARRAY_LEN(fields)) {
            *fields[count++] = xstrdup(at);
        } else if (*at) {
            strv_add(list, at);
        } else {
            list = list == &base.script_dirs ? &base.site_dirs : &base.path;
        }
    }
    if (list != &base.path) {
        venv_base_done(&base);
        return false;
    }
    *ret_base = base;
    return true;
}

bool venv_ask(char *python, const struct strv *env, struct venv_base *ret_base, struct error *err)
{
    struct proc_options options = {
        .argv = (char *[]){python, "-c", (char *)probe_program, NULL},
        .env = env->items,
    };
    SCOPED(proc_capture_done) struct proc_capture capture = {0};
    if (!proc_capture(&options, PROBE_TIMEOUT_MS, MIB, &capture, err)) {
        return false;
    }
    if (capture.status.code == 0 && read_answer(&capture.out, ret_base)) {
        return true;
    }
    SCOPED(freep) char *status = proc_status_text(capture.status);
    SCOPED(freep) char *said = buf_take(&capture.errors);
    return error_set(err, ERROR_INVALID, "%s is not a working Python 3: it %s%s%s", python, status,
                     *said ? ": " : "", str_trim(said));
}

/* `python` may be Python 2, or a version manager's stand-in for one that is not installed. */
bool venv_probe(const struct strv *env, struct venv_base *ret_base, struct error *err)
{
    no_python(err);
    for (size_t i = 0; i < ARRAY_LEN(python_names); i++) {
        SCOPED(freep) char *python = proc_which(python_names[i], env->items);
        if (python && venv_ask(python, env, ret_base, err)) {
            return true;
        }
    }
    return false;
}

void venv_base_done(struct venv_base *base)
{
    free(base->executable);
    free(base->binary);
    free(base->home);
    free(base->prefix);
    free(base->lib_name);
    free(base->version);
    strv_done(&base->script_dirs);
    strv_done(&base->site_dirs);
    strv_done(&base->path);
    *base = (struct venv_base){0};
}

static bool put_file(const char *dir, const char *name, const char *text, struct error *err)
{
    SCOPED(freep) char *path = path_join(dir, name);
    return fs_write(path, text, strlen(text), 0666, err);
}

static bool put_link(const char *dir, const char *name, const char *target, struct error *err)
{
    SCOPED(freep) char *path = path_join(dir, name);
    return symlink(target, path) == 0 || errno == EEXIST ||
           error_errno(err, errno, "create %s", path);
}

static bool put_script(const char *bin, const char *name, const char *body, size_t len,
                       struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    buf_printf(&text, "#!%s/python\n", bin);
    if (text.len > SHEBANG_MAX_BYTES || strpbrk(bin, " \t\n")) {
        buf_set_len(&text, 0);
        buf_add_str(&text, "#!/usr/bin/env python\n");
    }
    buf_add(&text, body, len);
    SCOPED(freep) char *path = path_join(bin, name);
    return fs_write(path, text.data, text.len, 0777, err);
}

static bool put_commands(const struct venv_base *base, const char *bin, struct error *err)
{
    static const char pip[] = "import runpy\n"
                              "runpy.run_module('pip', run_name='__main__', alter_sys=True)\n";
    const char *version = base->lib_name + strcspn(base->lib_name, "0123456789");
    const char *const suffixes[] = {"", "3", version};
    for (size_t i = 0; i < ARRAY_LEN(suffixes); i++) {
        SCOPED(freep) char *python_name = xasprintf("python%s", suffixes[i]);
        SCOPED(freep) char *pip_name = xasprintf("pip%s", suffixes[i]);
        if (!put_link(bin, python_name, base->binary, err) ||
            !put_script(bin, pip_name, pip, strlen(pip), err)) {
            return false;
        }
    }
    return true;
}

char *venv_site_dir(const struct venv_base *base, const char *dir)
{
    return xasprintf("%s/lib/%s/site-packages", dir, base->lib_name);
}

/* It is ASCII because Python decodes a .pth file by the locale. */
void venv_add_path_literal(struct buf *out, const char *path)
{
    buf_add_str(out, "os.fsdecode(b'");
    for (const unsigned char *at = (const unsigned char *)path; *at; at++) {
        bool plain = *at >= ' ' && *at <= '~' && *at != '\'' && *at != '\\';
        buf_printf(out, plain ? "%c" : "\\x%02x", *at);
    }
    buf_add_str(out, "')");
}

/* A bare path would not do: only addsitedir reads the .pth files there, which is how editable
 * installs work. To isolate a build, pip hides the packages of an interpreter, but it does not know
 * of inherited ones. So those stay out by themselves when its folder is on the path. */
static void add_chain_line(struct buf *out, const char *site_dir)
{
    buf_add_str(out, "import os, site; 'pip-build-env-' in os.environ.get('PYTHONPATH', '') or "
                     "site.addsitedir(");
    venv_add_path_literal(out, site_dir);
    buf_add_str(out, ")\n");
}

static bool put_chain(const struct venv_base *base, const char *dir, const char *layer,
                      struct error *err)
{
    SCOPED(buf_done) struct buf chain = {0};
    if (layer) {
        SCOPED(freep) char *layer_site = venv_site_dir(base, layer);
        add_chain_line(&chain, layer_site); /* whose own chain leads on to the user's */
    }
    for (size_t i = 0; !layer && i < base->site_dirs.len; i++) {
        add_chain_line(&chain, base->site_dirs.items[i]);
    }
    SCOPED(freep) char *site = venv_site_dir(base, dir);
    return fs_mkdirs(site, 0777, err) && put_file(site, CHAIN_FILE, buf_str(&chain), err);
}

bool venv_add_start_line(const struct venv_base *base, const char *dir, const char *line,
                         struct error *err)
{
    SCOPED(freep) char *site = venv_site_dir(base, dir);
    SCOPED(freep) char *path = path_join(site, CHAIN_FILE);
    SCOPED(buf_done) struct buf text = {0};
    if (!fs_read(path, MIB, &text, err)) {
        return false;
    }
    buf_printf(&text, "%s\n", line);
    return fs_write(path, text.data, text.len, 0666, err);
}

/* An environment's own pip.conf often names a private index, so it carries over. Otherwise ours
 * cancels any destination that the user's global one sets. */
static bool put_pip_conf(const struct venv_base *base, const char *dir, struct error *err)
{
    SCOPED(freep) char *theirs = path_join(base->prefix, "pip.conf");
    SCOPED(buf_done) struct buf text = {0};
    if (!fs_exists(theirs)) {
        buf_add_str(&text, "[global]\ntarget =\nprefix =\n[install]\ntarget =\nprefix =\n");
    } else if (!fs_read(theirs, MIB, &text, err)) {
        return false;
    }
    SCOPED(freep) char *path = path_join(dir, "pip.conf");
    return fs_write(path, buf_str(&text), text.len, 0600, err);
}

bool venv_create(const struct venv_base *base, const char *dir, const char *layer,
                 struct error *err)
{
    SCOPED(freep) char *bin = path_join(dir, "bin");
    SCOPED(freep)
    char *settings = xasprintf("home = %s\ninclude-system-site-packages = false\nversion = %.*s\n",
                               base->home, (int)strcspn(base->version, " "), base->version);
    bool ok = tree_remove(dir, err) && fs_mkdirs(bin, 0777, err) &&
              put_file(dir, "pyvenv.cfg", settings, err) && put_commands(base, bin, err) &&
              put_chain(base, dir, layer, err) && put_link(dir, "lib64", "lib", err) &&
              put_pip_conf(base, dir, err);
    return ok || error_wrap(err, "make the job's Python environment");
}

/* Whether the file is a script for an interpreter whose path starts with `python`. Where that path
 * is long, pip has /bin/sh start it from the second line, which Python takes for a string. */
static bool runs_under(const char *path, const char *python)
{
    char head[1024] = "";
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || read(fd, head, sizeof(head) - 1) < 0) {
        return false;
    }
    const char *program = str_after(head, "#!/bin/sh\n'''exec' ") ?: str_after(head, "#!") ?: "";
    return str_starts(program + strspn(program, " \"'"), python);
}

char *venv_python_of(const char *program)
{
    const char *version = str_after(path_base(program), "python");
    if (version && !version[strspn(version, "0123456789.t")]) {
        return xstrdup(program);
    }
    SCOPED(freep) char *bin = path_dir(program);
    SCOPED(freep) char *python = path_join(bin, "python");
    return fs_is_file(python) && runs_under(program, python) ? TAKE(python) : NULL;
}

static bool adopt_script(const char *bin, const char *path, struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    struct error unreadable;
    if (!fs_read(path, SCRIPT_MAX_BYTES, &text, &unreadable)) {
        return true; /* it stays on PATH as it is */
    }
    size_t first = strcspn(buf_str(&text), "\n");
    first += first < text.len;
    return put_script(bin, path_base(path), buf_str(&text) + first, text.len - first, err);
}

/* With `all`, links to the programs that are not Python's, too. */
static bool adopt_folder(const char *bin, const char *from, const char *python_dir, bool all,
                         struct error *err)
{
    SCOPED(freep) char *python = path_join(python_dir, "python");
    SCOPED(strv_done) struct strv names = {0};
    if (fs_is_dir(from) && access(from, R_OK) == 0 && !fs_list(from, &names, err)) {
        return false;
    }
    VEC_EACH(name, &names) {
        SCOPED(freep) char *theirs = path_join(from, *name);
        SCOPED(freep) char *ours = path_join(bin, *name);
        if (fs_exists(ours)) {
            continue;
        }
        if (runs_under(theirs, python) ? !adopt_script(bin, theirs, err)
                                       : all && !put_link(bin, *name, theirs, err)) {
            return false;
        }
    }
    return true;
}

bool venv_adopt_scripts(const struct venv_base *base, const char *dir, const char *layer,
                        struct error *err)
{
    SCOPED(freep) char *bin = path_join(dir, "bin");
    if (layer) {
        SCOPED(freep) char *layer_bin = path_join(layer, "bin");
        if (!adopt_folder(bin, layer_bin, layer_bin, true, err)) {
            return false;
        }
    }
    SCOPED(freep) char *python_dir = path_dir(base->executable);
    VEC_EACH(from, &base->script_dirs) {
        if (!adopt_folder(bin, *from, python_dir, false, err)) {
            return false;
        }
    }
    return true;
}

void venv_activate(struct strv *env, const char *dir)
{
    SCOPED(freep) char *bin = path_join(dir, "bin");
    if (!strv_getenv(env, "PATH")) {
        strv_setenv(env, "PATH", "/usr/local/bin:/usr/bin:/bin");
    }
    variables_prepend(env, "PATH", bin);
    strv_setenv(env, "VIRTUAL_ENV", dir);
    strv_setenv(env, "PIP_USER", "0");
    strv_setenv(env, "PIP_TARGET", NULL);
    strv_setenv(env, "PIP_PREFIX", NULL);
    strv_setenv(env, "PIP_ROOT", NULL);
}
