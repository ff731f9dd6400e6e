/* installer: runs pip or uv in the code folder, under a watchdog, and says why either failed. */
#pragma once

#include "host/train/train_internal.h"

/* An environment to install into. */
struct installer {
    struct train *train;
    const char *python;
    const char *uv;               /* NULL if there is none */
    bool prefers_pip;             /* uv would not see all of its packages, or may not write there */
    bool has_uv_sources;          /* the project tells uv where packages come from */
    const char *prefix;           /* for `uv sync` */
    const char *site;             /* its site-packages, if it inherits packages; else NULL */
    const struct strv *inherited; /* the folders that it inherits from */
};

/* `words` follow "pip install", and `what` names them for the user. uv does it where it can. */
bool installer_pip(const struct installer *installer, const struct strv *words, const char *what,
                   struct error *err);

/* `words` follow "uv", and start with a command for projects, such as "sync". */
bool installer_uv(const struct installer *installer, const struct strv *words, struct error *err);
