/* secrets: masks secrets in what Spotter says. It finds them by their signs (secret_signs.h), and
 * by their values if it has learned those beforehand. Masking twice changes nothing more. Pure. */
#pragma once

#include "base/json.h"
#include "base/map.h"

#define SECRETS_MASK "<hidden>"

/* All zeros knows no value. */
struct secrets {
    struct map values;
    struct map fragments; /* of long values, to find one that was cut, wrapped or escaped */
};

void secrets_done(struct secrets *secrets);

/* Learns the value if its name makes it a secret, and any secrets that have a shape within it. */
void secrets_learn(struct secrets *secrets, const char *name, const char *value);

/* The same for an environment or a command line: NAME=VALUE, --NAME=VALUE and --NAME VALUE. `words`
 * is NULL-terminated, or NULL. */
void secrets_learn_words(struct secrets *secrets, char *const *words);

/* The same for all members and lists of words, at any depth. */
void secrets_learn_json(struct secrets *secrets, const json_t *json);

/* These return masked copies, or NULL for NULL. `secrets` may be NULL. */
char *secrets_mask(const struct secrets *secrets, const char *text);
char *secrets_mask_value(const struct secrets *secrets, const char *name, const char *value);
json_t *secrets_mask_json(const struct secrets *secrets, const json_t *json);
