/* secret_signs: tells a secret by its name or by its shape. Pure. */
#pragma once

#include <stdbool.h>

/* Whether the whole value of this variable, hyperparameter or option is a secret. The value has a
 * say, since "use_auth_token=True" and "label_key=text" hold none. */
bool secret_signs_in_name(const char *name, const char *value);

/* Whether the text is unlikely to turn up in a sentence by chance. */
bool secret_signs_is_unlike_a_word(const char *text);

/* Sets marks[i] for each byte of `text` that is part of a secret: a URL's password, a token of a
 * well-known form, a private key, or the value in a pair such as "api_key=...". */
void secret_signs_mark(const char *text, bool *marks);
