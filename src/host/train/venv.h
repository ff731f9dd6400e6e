/* venv: makes virtual environments on top of the user's Python.
 *
 * One sees all of the user's packages, and takes whatever pip installs, so that the user's own
 * environment never changes. It is written by hand: `python -m venv` is slow, is missing from
 * Debian's base Python, and drops the packages of the environment that it is run from. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/strv.h"

/* The user's interpreter, as it describes itself. */
struct venv_base {
    char *executable; /* as it is called */
    char *binary;     /* the same without links */
    char *home;       /* for pyvenv.cfg */
    char *prefix;
    char *lib_name; /* "python3.11" */
    char *version;
    struct strv script_dirs;
    struct strv site_dirs;
    struct strv path; /* its sys.path */
};

/* The path of `python`, else `python3`, on the PATH of `env`, or ours if that is empty. */
bool venv_find(const struct strv *env, char **ret_python, struct error *err);

/* Returns `program` if it is an interpreter, the interpreter beside it if it is a command of that
 * one's packages, and otherwise NULL. */
char *venv_python_of(const char *program);

/* Starts that interpreter once. ERROR_NOT_FOUND if there is none. */
bool venv_probe(const struct strv *env, struct venv_base *ret_base, struct error *err);

/* The same for the interpreter at `python`. */
bool venv_ask(char *python, const struct strv *env, struct venv_base *ret_base, struct error *err);
void venv_base_done(struct venv_base *base);

/* Makes an environment at `dir`, in place of whatever was there. The packages of `layer`, which may
 * be NULL, come after its own and before the user's. */
bool venv_create(const struct venv_base *base, const char *dir, const char *layer,
                 struct error *err);

char *venv_site_dir(const struct venv_base *base, const char *dir);

/* Adds a line, starting with "import", that Python runs once the environment's path is complete. */
bool venv_add_start_line(const struct venv_base *base, const char *dir, const char *line,
                         struct error *err);

/* Adds an expression for `path`, for such a line. The line must import os. */
void venv_add_path_literal(struct buf *out, const char *path);

/* Gives `dir` its own version of the commands that the layer's and the user's packages installed.
 * Theirs name another interpreter, so `torchrun` would not see the job's requirements. */
bool venv_adopt_scripts(const struct venv_base *base, const char *dir, const char *layer,
                        struct error *err);

/* Puts `dir` first on PATH, and takes away the settings that would send pip elsewhere. */
void venv_activate(struct strv *env, const char *dir);
