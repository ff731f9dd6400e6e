/* query_protocol: speaks AWS's query protocol: a form comes in, and XML goes out. */
#pragma once

#include "server/core/service.h"

/* "" if it is absent. */
char *query_protocol_value(const struct exchange *exchange, const char *name);

/* `result` is XML. */
void query_protocol_reply(struct exchange *exchange, const char *action, const char *result);
void query_protocol_refuse(struct exchange *exchange, int status, const char *code,
                           const char *message);
