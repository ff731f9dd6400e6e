/* s3_body: unframes, measures and checks a request's body on its way to a draft or to memory. */
#pragma once

#include "server/s3/s3_request.h"

/* `own_checksums` is false where the x-amz-checksum headers describe something else. */
bool s3_body_begin(struct s3_request *op, bool own_checksums);
bool s3_body_receive(struct s3_request *op, const char *data, size_t len);

/* Checks its length and checksums. Those of a body that went to a draft join op->metadata. */
bool s3_body_finish(struct s3_request *op);

/* Parses a body that went to memory into op->document. */
bool s3_body_parse(struct s3_request *op, const char *root);

void s3_body_free(struct s3_body *body);
