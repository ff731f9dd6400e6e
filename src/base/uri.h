/* uri: parses the places where data lives: "s3://bucket/key", "file:///path" or a plain path. As
 * with the AWS tools, nothing in one is percent-decoded. */
#pragma once

#include "base/error.h"

enum uri_kind { URI_LOCAL, URI_S3 };

struct uri {
    enum uri_kind kind;
    char *bucket; /* NULL when local */
    char *path;   /* absolute when local; else the key as written, with any final slash, or "" */
};

bool uri_parse(const char *text, struct uri *ret_uri, struct error *err);
void uri_done(struct uri *uri);

/* The form to keep: "s3://..." or "file:///...", which does not depend on the working directory. */
char *uri_format(const struct uri *uri);

/* The form to show: a kept URI without "file://". */
const char *uri_display(const char *text);
