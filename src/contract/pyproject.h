/* pyproject: finds out what a pyproject.toml and its uv.lock ask for. Pure. */
#pragma once

#include "base/json.h"

#define PYPROJECT_FILE "pyproject.toml"
#define PYPROJECT_LOCK "uv.lock"

/* All zeros is what a file with only the settings of tools gives. */
struct pyproject {
    char *name;               /* as requirement_name gives it, or NULL */
    struct strv dependencies; /* as pip takes them */
    struct strv files;        /* requirements files that hold more of them */
    bool is_computed;         /* only a build can tell its dependencies */
    bool has_uv_sources;      /* [tool.uv] says where packages come from */
    bool has_moving_sources;  /* one of those is a path, a URL or a repository */
    bool has_other_sources;   /* so does a table that neither pip nor uv reads */
    bool is_workspace;        /* of uv, with the members that these patterns give */
    struct strv members;
    struct strv excluded;
};

bool pyproject_parse(const char *text, struct pyproject *ret_project, struct error *err);
void pyproject_done(struct pyproject *project);

/* Whether the folder at `path`, which starts at the workspace's own, is a member of it. */
bool pyproject_has_member(const struct pyproject *workspace, const char *path);

/* Adds the names of the lock's packages that are built from a folder or a file of the project. */
bool pyproject_lock_locals(const char *text, struct strv *names, struct error *err);
