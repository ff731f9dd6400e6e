/* form: AWS's query protocol: a form in, XML out. */
#pragma once

#include "server/core/service.h"

/* "" if it is absent. */
char *form_value(const struct exchange *exchange, const char *name);

/* `result` is XML. */
void form_reply(struct exchange *exchange, const char *action, const char *result);
void form_refuse(struct exchange *exchange, int status, const char *code, const char *message);
