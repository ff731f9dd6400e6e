#include "base/secret_signs.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"

enum { NAME_MAX_BYTES = 128, TOKEN_MIN_BYTES = 16, COUNT_MAX_DIGITS = 6 };

/* What a name says of its value. */
enum sign {
    SIGN_NONE,
    SIGN_WEAK,     /* It is a secret if it looks random. */
    SIGN_TOKEN,    /* It is one unless it is a switch, a count, a path or a placeholder. */
    SIGN_PASSWORD, /* It is one unless it is a switch. */
};

struct span {
    const char *start;
    size_t len;
};

static bool is_alnum(char c)
{
    return isalnum((unsigned char)c);
}

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

/* The length of the letters, digits and `others` that start `text`. */
static size_t run_of(const char *text, const char *others)
{
    size_t len = 0;
    while (is_alnum(text[len]) || is_one_of(text[len], others)) {
        len++;
    }
    return len;
}

/* `list` has a space after each of its words. */
static bool is_listed(struct span word, const char *list)
{
    for (; *list; list = strchr(list, ' ') + 1) {
        if (strcspn(list, " ") == word.len && strncasecmp(list, word.start, word.len) == 0) {
            return true;
        }
    }
    return false;
}

static bool ends_in(struct span word, const char *end)
{
    size_t len = strlen(end);
    return word.len >= len && strncasecmp(word.start + word.len - len, end, len) == 0;
}

static bool is_in_capitals(struct span word)
{
    return isupper((unsigned char)word.start[word.len - 1]);
}

/* Takes the next word off a name such as "hf_token", "apiKey" or "db.password2". */
static struct span take_word(struct span *name)
{
    const unsigned char *at = (const unsigned char *)name->start;
    const unsigned char *end = at + name->len;
    while (at < end && !isalpha(*at)) {
        at++;
    }
    const unsigned char *start = at;
    while (at < end && isalpha(*at) && !(at > start && islower(at[-1]) && isupper(*at))) {
        at++;
    }
    *name = (struct span){(const char *)at, (size_t)(end - at)};
    return (struct span){(const char *)start, (size_t)(at - start)};
}

static enum sign sign_of_word(struct span before, struct span word)
{
    static const char of_a_tokenizer[] =
        "eos bos eot pad padding unk sep cls mask start end stop image special placeholder "
        "initializer instance class first last next per max min ";
    static const char of_a_service[] = "api access private license account auth ssh encryption "
                                       "signing master app client subscription wandb openai ";
    static const char of_data[] = "label text sort target input output s object cache metric group "
                                  "partition primary data image column prompt public ";
    if (ends_in(word, "password") || ends_in(word, "passwd") || ends_in(word, "passphrase")) {
        return SIGN_PASSWORD;
    }
    if (ends_in(word, "token")) {
        return is_listed(before, of_a_tokenizer) ? SIGN_WEAK : SIGN_TOKEN;
    }
    if (is_listed(word, "key keys ")) {
        /* Variables such as COMET_KEY are secrets more often than options such as split_key. */
        bool is_likely = before.len > 0 && is_in_capitals(word) && !is_listed(before, of_data);
        return is_likely || is_listed(before, of_a_service) ? SIGN_TOKEN : SIGN_WEAK;
    }
    if (ends_in(word, "secret") || ends_in(word, "apikey") || ends_in(word, "accesskey") ||
        ends_in(word, "secretkey") || ends_in(word, "privatekey") ||
        is_listed(word, "secrets credential credentials creds authorization webhook ") ||
        (is_listed(word, "auth pass pwd pw pat ") && before.len > 0) ||
        (is_listed(word, "signature ") && is_listed(before, "amz goog "))) {
        return SIGN_TOKEN;
    }
    return is_listed(word, "auth pass pwd pw pat signature sig cookie ") ? SIGN_WEAK : SIGN_NONE;
}

static enum sign sign_of_name(struct span name)
{
    static const char about_a_secret[] =
        "file path dir name id ids arn sock type mode len length size count limit error ";
    if (name.len > NAME_MAX_BYTES || (name.len == 3 && strncmp(name.start, "PWD", 3) == 0)) {
        return SIGN_NONE;
    }
    enum sign earlier = SIGN_NONE;
    enum sign last = SIGN_NONE;
    struct span before = {name.start, 0};
    for (struct span word; (word = take_word(&name)).len > 0; before = word) {
        /* In "webhook_url" and "TOKEN_PROD" the earlier word decides, but not in
         * "token_pooling". */
        bool decides = last == SIGN_PASSWORD || ends_in(before, "secret") || is_in_capitals(word) ||
                       is_listed(word, "url uri value ");
        earlier = MAX(earlier, decides ? last : MIN(last, SIGN_WEAK));
        last = sign_of_word(before, word);
    }
    return is_listed(before, about_a_secret) ? SIGN_NONE : MAX(earlier, last);
}

struct letters {
    size_t lower, upper, digits;
};

static void count_letter(struct letters *letters, char c)
{
    letters->lower += islower((unsigned char)c) != 0;
    letters->upper += isupper((unsigned char)c) != 0;
    letters->digits += isdigit((unsigned char)c) != 0;
}

static struct letters letters_of(struct span text)
{
    struct letters letters = {0};
    for (size_t i = 0; i < text.len; i++) {
        count_letter(&letters, text.start[i]);
    }
    return letters;
}

/* Whether it has a run of letters and digits that is unlike a word, a number or "resnet50". */
static bool looks_random(struct span text)
{
    struct letters run = {0};
    for (size_t i = 0; i < text.len; i++) {
        count_letter(&run, text.start[i]);
        size_t alphabetic = run.lower + run.upper;
        size_t len = alphabetic + run.digits;
        if (len >= 20 || (len >= 10 && run.digits >= 3 && alphabetic >= 3) ||
            (len >= 8 && run.lower > 0 && run.upper > 1 && run.digits > 0)) {
            return true;
        }
        run = is_alnum(text.start[i]) ? run : (struct letters){0};
    }
    return false;
}

static bool is_secret(enum sign sign, struct span value)
{
    struct letters letters = letters_of(value);
    if (sign == SIGN_NONE || letters.lower + letters.upper + letters.digits == 0 ||
        is_listed(value, "true false none null yes no on off 0 1 <hidden> ")) {
        return false;
    }
    bool is_count = letters.digits == value.len && value.len <= COUNT_MAX_DIGITS;
    bool is_path_or_placeholder = is_one_of(*value.start, "/~<[$");
    return sign == SIGN_PASSWORD || looks_random(value) ||
           (sign == SIGN_TOKEN && !is_count && !is_path_or_placeholder);
}

bool secret_signs_in_name(const char *name, const char *value)
{
    /* The SageMaker SDK sends each hyperparameter as JSON. */
    size_t len = strlen(value);
    size_t quotes = len >= 2 && value[0] == '"' && value[len - 1] == '"';
    return is_secret(sign_of_name((struct span){name, strlen(name)}),
                     (struct span){value + quotes, len - 2 * quotes});
}

/* Each of the following looks at one place in a text, and returns the secret that is announced
 * there, or an empty span. */

static struct span known_token(const char *at)
{
    static const struct {
        const char *prefix; /* It stays readable if it ends in a space or a slash. */
        const char *others; /* These may follow, besides letters and digits. */
    } forms[] = {
        {"hf_", ""},
        {"sk-", "-_"},
        {"sk_live_", ""},
        {"ghp_", ""},
        {"gho_", ""},
        {"ghs_", ""},
        {"ghu_", ""},
        {"github_pat_", "_"},
        {"glpat-", "-_"},
        {"xoxb-", "-"},
        {"xoxp-", "-"},
        {"xapp-", "-"},
        {"AKIA", ""},
        {"ASIA", ""},
        {"AIza", "-_"},
        {"ya29.", "-_."},
        {"pypi-", "-_"},
        {"npm_", ""},
        {"nvapi-", "-_"},
        {"wandb_v1_", "_"},
        {"eyJ", "-_."},
        {"Bearer ", "-_.~+/="},
        {"Basic ", "+/="},
        {"hooks.slack.com/services/", "/"},
        {"discord.com/api/webhooks/", "-_/"},
    };
    for (size_t i = 0; i < ARRAY_LEN(forms); i++) {
        const char *rest = *at == *forms[i].prefix ? str_after(at, forms[i].prefix) : NULL;
        struct span tail = {rest, rest ? run_of(rest, forms[i].others) : 0};
        if (rest && tail.len >= TOKEN_MIN_BYTES && (!*forms[i].others || looks_random(tail))) {
            return is_one_of(rest[-1], " /") ? tail
                                             : (struct span){at, (size_t)(rest - at) + tail.len};
        }
    }
    return (struct span){0};
}

static struct span private_key(const char *at)
{
    const char *label = str_after(at, "-----BEGIN ");
    struct span kind = {label, label ? run_of(label, " ") : 0};
    if (!label || !memmem(kind.start, kind.len, "PRIVATE KEY", strlen("PRIVATE KEY"))) {
        return (struct span){0};
    }
    const char *body = label + kind.len + strspn(label + kind.len, "-");
    size_t len = run_of(body, "+/=:,-\\ \r\n");
    const char *end = memmem(body, len, "-----END", strlen("-----END"));
    return (struct span){body, end ? (size_t)(end - body) : len};
}

/* People leave "@" and "/" in a password unescaped, so the host begins after the last "@". */
static struct span url_password(const char *at)
{
    const char *user = str_after(at, "://");
    if (!user) {
        return (struct span){0};
    }
    struct span name = {user, strcspn(user, ":/? \t\r\n\"'[")};
    if (user[name.len] != ':') {
        const char *host = memchr(user, '@', name.len);
        name.len = host ? (size_t)(host - user) : 0;
        return looks_random(name) ? name : (struct span){0};
    }
    const char *password = user + name.len + 1;
    const char *first = password + strcspn(password, "@ \t\r\n\"'");
    size_t digits = strspn(password, "0123456789");
    bool is_port = digits > 0 && is_one_of(password[digits], "/?,");
    if (*first != '@' || is_port || str_starts(first, "@sha256:")) {
        return (struct span){0};
    }
    const char *last = memrchr(first, '@', strcspn(first, "/?, \t\r\n\"'"));
    const char *start = looks_random(name) ? user : password;
    return (struct span){start, (size_t)(last - start)};
}

/* A quote may be escaped, as in JSON that holds JSON. */
static size_t quote_len(const char *at)
{
    size_t escapes = strspn(at, "\\");
    return is_one_of(at[escapes], "\"'") ? escapes + 1 : 0;
}

static struct span quoted_value(const char *quote, size_t len)
{
    const char *start = quote + len;
    const char *end = start;
    while (*end && *end != '\n' && strncmp(end, quote, len) != 0) {
        end += len == 1 && *end == '\\' && end[1] ? 2 : 1;
    }
    return (struct span){start, (size_t)(end - start)};
}

/* Prose and source code have such pairs too: "bad token: foo", "--token is required" and
 * "login(token=args.token)". Where a pair may be one of those, its value must be unlike a word. */
static struct span pair_value(struct span name)
{
    const char *at = name.start + name.len;
    size_t closing = quote_len(at);
    at += closing;
    size_t gap = strspn(at, " ");
    char joint = at[gap];
    bool is_option = str_starts(name.start, "--");
    bool joined = joint == '=' || (joint == ':' && (closing || at[gap + 1] == ' ')) ||
                  (joint == ',' && closing && is_option);
    enum sign sign = joined || (is_option && gap > 0) ? sign_of_name(name) : SIGN_NONE;
    if (sign == SIGN_NONE) {
        return (struct span){0};
    }
    at += gap + joined;
    size_t spaces = strspn(at, " ");
    at += spaces;
    size_t opening = quote_len(at);
    struct span value = opening ? quoted_value(at, opening)
                                : (struct span){at, strcspn(at, " \t\r\n\"'\\,;&()[]{}<>")};
    const char *after = at + value.len;
    bool is_code = is_one_of(*after, "()[") || (*after == ',' && !is_alnum(after[1]));
    bool is_plain =
        opening ? closing || joint == '=' : joint == '=' && gap + spaces == 0 && !is_code;
    struct letters letters = letters_of(value);
    bool is_odd = looks_random(value) ||
                  (value.len >= 6 && letters.digits > 0 && letters.lower + letters.upper > 0);
    bool is_next_option = is_option && joint != '=' && str_starts(value.start, "--");
    return (is_plain || is_odd) && !is_next_option && is_secret(sign, value) ? value
                                                                             : (struct span){0};
}

void secret_signs_mark(const char *text, bool *marks)
{
    const char *name_end = text;
    for (const char *at = text; *at;) {
        bool starts_word = at == text || !is_alnum(at[-1]);
        struct span found = *at == ':'    ? url_password(at)
                            : *at == '-'  ? private_key(at)
                            : starts_word ? known_token(at)
                                          : (struct span){0};
        if (found.len == 0 && at >= name_end) {
            name_end = at + run_of(at, "-_.");
            found = name_end > at ? pair_value((struct span){at, (size_t)(name_end - at)}) : found;
        }
        for (size_t i = 0; i < found.len; i++) {
            marks[found.start + i - text] = true;
        }
        at = found.len > 0 ? found.start + found.len : at + 1;
    }
}
