#include "base/secret_signs.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"

/* These may name a user together with a password. */
#define LOGIN_NAMES "u user userpwd login auth "

enum {
    NAME_MAX_BYTES = 128,
    TOKEN_MIN_BYTES = 16,
    COUNT_MAX_DIGITS = 6,
    PORT_MAX_DIGITS = 5,
    BRACKETS_MAX_BYTES = 2048, /* A value's brackets are searched this far. */
};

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

static struct span last_word(struct span name)
{
    struct span last = {name.start, 0};
    for (struct span word; (word = take_word(&name)).len > 0;) {
        last = word;
    }
    return last;
}

static bool is_of_a_service(struct span word)
{
    return is_listed(word, "api access private license account auth ssh encryption signing master "
                           "app client subscription wandb openai hf hub huggingface github gitlab "
                           "slack bearer ");
}

static enum sign sign_of_singular(struct span before, struct span word)
{
    static const char of_a_tokenizer[] =
        "eos bos eot pad padding unk sep cls mask start end stop image special placeholder "
        "initializer instance class first last next per max min ";
    static const char of_data[] = "label text sort target input output s object cache metric group "
                                  "partition primary data image column prompt public ";
    if (ends_in(word, "password") || ends_in(word, "passwd") || ends_in(word, "passphrase")) {
        return SIGN_PASSWORD;
    }
    if (ends_in(word, "token")) {
        return is_listed(before, of_a_tokenizer) ? SIGN_WEAK : SIGN_TOKEN;
    }
    if (is_listed(word, "key ")) {
        /* Variables such as COMET_KEY are secrets more often than options such as split_key. */
        bool is_likely = before.len > 0 && is_in_capitals(word) && !is_listed(before, of_data);
        return is_likely || is_of_a_service(before) ? SIGN_TOKEN : SIGN_WEAK;
    }
    if (ends_in(word, "secret") || ends_in(word, "apikey") || ends_in(word, "accesskey") ||
        ends_in(word, "secretkey") || ends_in(word, "privatekey") ||
        is_listed(word, "credential authorization webhook ") ||
        (is_listed(word, "auth pass pwd pw pat ") && before.len > 0) ||
        (is_listed(word, "signature ") && is_listed(before, "amz goog "))) {
        return SIGN_TOKEN;
    }
    return is_listed(word, "auth pass pwd pw pat signature sig cookie ") ? SIGN_WEAK : SIGN_NONE;
}

static enum sign sign_of_word(struct span before, struct span word)
{
    enum sign sign = sign_of_singular(before, word);
    if (sign != SIGN_NONE || word.len < 2 || !ends_in(word, "s")) {
        return sign;
    }
    /* PyTorch lists a model's weights under such names. */
    if (is_listed(word, "keys ") && is_listed(before, "missing unexpected mismatched dict ")) {
        return SIGN_NONE;
    }
    /* Most tokens in the plural are those of a text. */
    if (ends_in(word, "tokens") && !is_of_a_service(before)) {
        return SIGN_WEAK;
    }
    return is_listed(word, "creds ")
               ? SIGN_TOKEN
               : sign_of_singular(before, (struct span){word.start, word.len - 1});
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

static bool is_unlike_a_word(struct span text)
{
    struct letters letters = letters_of(text);
    return looks_random(text) ||
           (text.len >= 6 && letters.digits > 0 && letters.lower + letters.upper > 0);
}

bool secret_signs_is_unlike_a_word(const char *text)
{
    return is_unlike_a_word((struct span){text, strlen(text)});
}

/* The password in "-u bob:pw", or an empty span. A URL, "host:80" and "1000:1000" have none. */
static struct span login_password(struct span name, struct span value)
{
    const char *colon = memchr(value.start, ':', value.len);
    if (!colon || colon != value.start + run_of(value.start, "-_.@+\\") ||
        !is_listed(last_word(name), LOGIN_NAMES)) {
        return (struct span){0};
    }
    struct span password = {colon + 1, value.len - (size_t)(colon + 1 - value.start)};
    bool is_port = letters_of(password).digits == password.len && password.len <= PORT_MAX_DIGITS;
    return is_port || is_one_of(*password.start, "/$<") ? (struct span){0} : password;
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
    struct span whole_name = {name, strlen(name)};
    struct span bare = {value + quotes, len - 2 * quotes};
    return is_secret(sign_of_name(whole_name), bare) || login_password(whole_name, bare).len > 0;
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

struct marking {
    const char *text;
    bool *marks;
};

static void mark(const struct marking *marking, struct span secret)
{
    for (size_t i = 0; i < secret.len; i++) {
        marking->marks[secret.start + i - marking->text] = true;
    }
}

/* A quoted text, as in 'a', b"a" or """a""". */
struct literal {
    struct span text;
    const char *end; /* It is NULL if there is no literal. */
    bool is_template;
};

static struct literal literal_at(const char *at)
{
    size_t prefix = strspn(at, "bBrRuUfF");
    const char *quote = at + prefix;
    size_t len = prefix <= 2 ? quote_len(quote) : 0;
    if (len == 0) {
        return (struct literal){0};
    }
    len = len == 1 && quote[1] == *quote && quote[2] == *quote ? 3 : len;
    struct span text = quoted_value(quote, len);
    const char *end = text.start + text.len;
    return (struct literal){text, end + (*end == *quote ? len : 0),
                            memchr(at, 'f', prefix) && memchr(text.start, '{', text.len)};
}

/* What ties a name to its value. */
enum joint {
    JOINT_NONE,
    JOINT_EQUALS, /* name=value */
    JOINT_ASSIGN, /* name = value, env["name"]=value, name: str = value, "name": value */
    JOINT_COMMA,  /* ("name", value) */
    JOINT_LOOSE,  /* name: value, --name value, name == value, name(value), "name", value */
    JOINT_GLUED,  /* name:value */
};

struct pair {
    struct span name;
    enum joint joint;
    const char *value;
};

static const char *after_spaces(const char *at)
{
    return at + strspn(at, " ");
}

/* The end of ": str = ", or NULL. */
static const char *after_annotation(const char *at)
{
    const char *type = str_after(at, ": ");
    const char *end = type ? type + run_of(type, "_.[]") : "";
    return str_after(str_after(end, " | None") ?: end, " = ");
}

static bool opens_tuple(const char *text, const char *name)
{
    while (name > text && is_one_of(name[-1], "\"'\\b")) {
        name--;
    }
    return name > text && name[-1] == '(';
}

static struct pair pair_of(const char *text, struct span name)
{
    const char *end = name.start + name.len;
    size_t closing = quote_len(end);
    bool is_subscript = closing && end[closing] == ']';
    const char *at = after_spaces(end + closing + is_subscript);
    const char *next = *at ? after_spaces(at + 1) : at;
    const char *annotated = after_annotation(end);
    bool is_option = *name.start == '-';
    if (annotated) {
        return (struct pair){name, JOINT_ASSIGN, annotated};
    }
    if (is_listed((struct span){at, strnlen(at, 2)}, "== != => := <- ") &&
        literal_at(after_spaces(at + 2)).end) {
        bool compares = at[1] == '=' && *at != ':';
        return (struct pair){name, compares ? JOINT_LOOSE : JOINT_ASSIGN, after_spaces(at + 2)};
    }
    if (*at == '=') {
        bool is_tight = at == end + closing && next == at + 1;
        return (struct pair){name, is_tight ? JOINT_EQUALS : JOINT_ASSIGN, next};
    }
    if (*at == ':' && !is_subscript) {
        /* In an ARN, what follows "secret:" is a name. */
        bool is_field = name.start > text && name.start[-1] == ':';
        enum joint joint = closing         ? JOINT_ASSIGN
                           : next > at + 1 ? JOINT_LOOSE
                           : is_field      ? JOINT_NONE
                                           : JOINT_GLUED;
        return (struct pair){name, joint, next};
    }
    if (*at == ',' && closing && !is_subscript) {
        enum joint joint = is_option                       ? JOINT_ASSIGN
                           : opens_tuple(text, name.start) ? JOINT_COMMA
                                                           : JOINT_LOOSE;
        return (struct pair){name, joint, next};
    }
    bool is_loose = *end == '(' || (is_option && at > end + closing);
    return (struct pair){name, is_loose ? JOINT_LOOSE : JOINT_NONE, at};
}

/* As in getenv("HF_TOKEN_2"). */
static bool names_a_variable(struct span text)
{
    return letters_of(text).lower == 0 && run_of(text.start, "_") == text.len &&
           sign_of_name(text) != SIGN_NONE && !looks_random(text);
}

/* Prose and source code have such pairs too: "bad token: foo", "--token is required" and
 * "login(token=args.token)". Unless the pair `is_plain`, its value must be unlike a word. */
static bool is_value_secret(enum sign sign, struct span value, bool is_plain)
{
    return (is_plain || (is_unlike_a_word(value) && !names_a_variable(value))) &&
           is_secret(sign, value);
}

/* In a list, a tuple, a dictionary or a call, each literal counts as the name's value. */
static void mark_in_brackets(const struct marking *marking, const struct pair *pair, enum sign sign)
{
    const char *open = pair->value + run_of(pair->value, "_.");
    bool is_call = open > pair->value;
    if (!is_one_of(*open, is_call ? "(" : "([{")) {
        return;
    }
    bool is_plain = !is_call && (pair->joint == JOINT_EQUALS || pair->joint == JOINT_ASSIGN);
    bool is_login = is_listed(last_word(pair->name), "auth login ");
    const char *second = NULL;
    int depth = 0;
    for (const char *at = open; *at && *at != '\n' && at - open < BRACKETS_MAX_BYTES;) {
        struct literal literal = literal_at(at);
        if (literal.end) {
            bool is_password = is_login && at == second;
            if (*literal.end != ':' && !literal.is_template &&
                is_value_secret(is_password ? SIGN_PASSWORD : sign, literal.text,
                                is_password || (is_plain && depth == 1))) {
                mark(marking, literal.text);
            }
            at = literal.end;
            continue;
        }
        depth += is_one_of(*at, "([{") - is_one_of(*at, ")]}");
        if (depth == 0) {
            break;
        }
        second = second ?: *at == ',' ? after_spaces(at + 1) : NULL;
        at += MAX(run_of(at, ""), 1);
    }
}

static bool is_plain_literal(const struct pair *pair, const struct literal *literal)
{
    if (pair->joint == JOINT_COMMA) {
        return *literal->end == ')' && !names_a_variable(literal->text);
    }
    return (pair->joint == JOINT_EQUALS || pair->joint == JOINT_ASSIGN) && !literal->is_template;
}

/* Returns the value if it is one secret. Those within brackets are marked here. */
static struct span pair_value(const struct marking *marking, struct span name)
{
    struct pair pair = pair_of(marking->text, name);
    if (pair.joint == JOINT_NONE || name.len > NAME_MAX_BYTES) {
        return (struct span){0};
    }
    enum sign sign = sign_of_name(name);
    if (sign == SIGN_NONE && !is_listed(last_word(name), LOGIN_NAMES)) {
        return (struct span){0};
    }
    struct literal literal = literal_at(pair.value);
    struct span value =
        literal.end ? literal.text
                    : (struct span){pair.value, strcspn(pair.value, " \t\r\n\"'\\,;&()[]{}<>")};
    if (!literal.end) {
        mark_in_brackets(marking, &pair, sign);
    }
    const char *after = value.start + value.len;
    bool is_code = is_one_of(*after, "()[") || (*after == ',' && !is_alnum(after[1]));
    bool is_plain =
        literal.end ? is_plain_literal(&pair, &literal) : pair.joint == JOINT_EQUALS && !is_code;
    bool is_option = *name.start == '-';
    if ((is_option && pair.joint != JOINT_EQUALS && str_starts(value.start, "--")) ||
        (pair.joint == JOINT_GLUED && !looks_random(value))) {
        return (struct span){0};
    }
    if (is_value_secret(sign, value, is_plain)) {
        return value;
    }
    return is_plain || is_option ? login_password(name, value) : (struct span){0};
}

void secret_signs_mark(const char *text, bool *marks)
{
    const struct marking marking = {text, marks};
    const char *name_end = text;
    for (const char *at = text; *at;) {
        bool starts_word = at == text || !is_alnum(at[-1]);
        struct span found = *at == ':'    ? url_password(at)
                            : *at == '-'  ? private_key(at)
                            : starts_word ? known_token(at)
                                          : (struct span){0};
        if (found.len == 0 && at >= name_end) {
            name_end = at + run_of(at, "-_.");
            struct span name = {at, (size_t)(name_end - at)};
            found = name.len > 0 ? pair_value(&marking, name) : found;
        }
        mark(&marking, found);
        at = found.len > 0 ? found.start + found.len : at + 1;
    }
}
