/* resources: keeps, describes and lists what the API has besides jobs.
 *
 * A record is the answer to its Describe call, with its Tags, and with Spotter's own facts below
 * RESOURCE_OWN. */
#pragma once

#include "db/catalog.h"
#include "server/core/json_protocol.h"
#include "spec/schema.h"

#define RESOURCE_OWN "Spotter"

struct resource_type {
    const char *noun;     /* of which the API's words are made: "Model", as in ModelArn */
    const char *words;    /* for messages; the SDKs look for these */
    const char *stored;   /* its type in the database */
    const char *arn_type; /* what an ARN has before the slash and the name */
    const char *key;      /* the member of a call that has the name, or the ARN */
    const char *parent;   /* the member of a List call that has the start of the names; or NULL */
    const char *list;     /* the member of that call's answer */
    const char *summary;  /* what an entry there has besides name, ARN and times */
    const char *status;   /* the member that StatusEquals tests; or NULL */
};

extern const struct resource_type resource_model;
extern const struct resource_type resource_endpoint_config;
extern const struct resource_type resource_endpoint;
extern const struct resource_type resource_package_group;
extern const struct resource_type resource_package; /* named GROUP/VERSION */
extern const struct resource_type resource_pipeline;
extern const struct resource_type resource_execution; /* named PIPELINE/execution/ID */

/* NULL-terminated: those whose ARNs may have tags. */
extern const struct resource_type *const resource_types[];

/* Whoever reads a record in order to change it holds this lock, and only the server changes any:
 * SCOPED(resources_unlock) int held = resources_lock(); A thread may take it again. */
int resources_lock(void);
void resources_unlock(const int *held);

char *resources_arn(const struct resource_type *type, const char *name);

/* The name in an ARN of that type, else NULL. */
const char *resources_name_in(const char *arn, const char *arn_type);

/* `record` gains its ARN and times. */
bool resources_add(struct db *db, const struct resource_type *type, const char *name,
                   json_t *record, struct error *err);
bool resources_read(struct db *db, const struct resource_type *type, const char *name,
                    json_t **ret_record, struct error *err);
bool resources_write(struct db *db, const struct resource_type *type, const char *name,
                     json_t *record, struct error *err);

/* The rest are for the call's type. This reads the record that the call names. */
bool resources_load(const struct call *call, const char **ret_name, json_t **ret_record,
                    struct error *err);

/* Adds `record` under the name that it has, and answers with its ARN. */
bool resources_add_named(const struct call *call, json_t *record, struct error *err);
void resources_answer_arn(const struct call *call, const json_t *record);

bool resources_describe(const struct call *call, struct error *err);
bool resources_list(const struct call *call, struct error *err);
bool resources_delete(const struct call *call, struct error *err);
