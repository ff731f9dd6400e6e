/* json_protocol: speaks AWS's JSON protocol, which SageMaker and Logs use. */
#pragma once

#include "base/json.h"
#include "db/db.h"
#include "server/core/service.h"

struct call {
    const struct server_config *config;
    struct db *db;
    const json_t *input;
    json_t *output;              /* starts as an empty object */
    const struct job_kind *kind; /* the operation's, as is the next */
    const struct resource_type *type;
};

struct operation {
    const char *name;
    bool (*run)(const struct call *call, struct error *err);
    const struct job_kind *kind;      /* for one that serves several, or NULL */
    const struct resource_type *type; /* likewise */
};

struct json_api {
    const struct service *service;
    const char *target_prefix;
    const struct operation *operations; /* ends with a nameless one */
    /* The error codes for what is the caller's fault. */
    const char *invalid;
    const char *not_found;
    const char *conflict;
};

void json_protocol_answer(struct exchange *exchange, const struct json_api *api);
void json_protocol_refuse(struct exchange *exchange, int status, const char *code,
                          const char *message);

/* Says, in the service's form, that `what` of that name is not supported. */
void json_protocol_unsupported(struct exchange *exchange, const struct service *service,
                               const char *what, const char *name);

/* Members of the input. An absent one leaves *value as it is. Errors name the member. */
bool call_text(const struct call *call, const char *name, const char **value, struct error *err);
bool call_required(const struct call *call, const char *name, const char **ret_value,
                   struct error *err);
bool call_choice(const struct call *call, const char *name, const char *choices, const char **value,
                 struct error *err);
bool call_int(const struct call *call, const char *name, int64_t min, int64_t max, int64_t *value,
              struct error *err);
