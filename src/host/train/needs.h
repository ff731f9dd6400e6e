/* needs: reads what the job's code asks to have installed. */
#pragma once

#include "base/buf.h"
#include "contract/pyproject.h"
#include "contract/uv_run.h"

#define NEEDS_VARIABLE "SPOTTER_INSTALL"
#define NEEDS_REQUIREMENTS "requirements.txt"

/* The values of that variable. Each installs from fewer files than the one before. */
enum needs_mode { NEEDS_AUTO, NEEDS_PIP, NEEDS_ONLY_REQUIREMENTS, NEEDS_NONE };

struct needs {
    const char *dir; /* the code; borrowed */
    /* These are `dir` too, unless the code is a member of a uv workspace. */
    const char *project_dir; /* where uv reads pyproject.toml */
    const char *lock_dir;
    char *uv; /* NULL if it is missing or not wanted */
    struct uv_run run;

    const char *requirements; /* a file in `dir`, or NULL */
    bool has_hashes;          /* so an installer takes nothing else along with that file */
    char *project;            /* "." or ".[extra]", if the code is itself to be installed */
    bool is_editable;
    const char *project_file; /* the file that asks for that */

    struct pyproject pyproject;
    bool dependencies; /* those of `pyproject` are to be installed */
    bool lock;         /* uv installs them, from uv.lock */
    bool lacks_uv;     /* only uv could tell which versions to install, or from where */
};

bool needs_read_mode(const struct strv *env, enum needs_mode *ret_mode, struct error *err);

struct needs_options {
    const char *dir;
    const char *uv_project; /* the project that uv is directed to, or NULL */
    const char *uv_root;    /* its workspace */
    enum needs_mode mode;
    const struct strv *env;
    const struct strv *command; /* the user's own, or empty */
    bool may_write;             /* `dir` is the job's own copy */
};

/* Fills `needs`, which starts as all zeros. It may keep a file in `dir` until needs_done. */
bool needs_read(struct needs *needs, const struct needs_options *options, struct error *err);
void needs_done(struct needs *needs);

/* Strikes out what the user's packages provide. `installed` has their names and versions, and
 * `has_project` says that the project is among them, as editable. */
void needs_subtract(struct needs *needs, const json_t *installed, bool has_project);

/* Whether any package but the project's own is to be installed. */
bool needs_packages(const struct needs *needs);

/* Adds all that decides what those packages are. Returns false if that cannot be known, because a
 * path or a URL is named. */
bool needs_describe(const struct needs *needs, struct buf *key);

/* Adds the names of the locked packages that are built from the code's own files. */
bool needs_lock_locals(const struct needs *needs, struct strv *names, struct error *err);
