#include "server/web/web_auth.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <string.h>

#include "aws/wire.h"
#include "base/clock.h"
#include "base/str.h"
#include "base/vec.h"
#include "http/http.h"
#include "server/core/access_keys.h"
#include "server/core/auth.h"

#define TICKET_MS MINUTE_MS

static bool host_is_ours(const struct server_config *config, const char *host)
{
    bool bracket = *host == '[';
    SCOPED(freep)
    char *name = xstrndup(host + bracket, strcspn(host + bracket, bracket ? "]" : ":"));
    struct in6_addr address;
    bool ours = inet_pton(bracket ? AF_INET6 : AF_INET, name, &address) == 1 ||
                strcasecmp(name, "localhost") == 0;
    VEC_EACH(allowed, &config->web_hosts) {
        ours |= strcasecmp(name, *allowed) == 0;
    }
    return ours;
}

bool web_auth_check_site(const struct server_config *config, const struct strv *headers,
                         struct error *err)
{
    const char *host = http_header(headers, "host") ?: "";
    const char *origin = http_header(headers, "origin");
    if (!host_is_ours(config, host)) {
        return error_set(err, ERROR_DENIED,
                         "the page is not served under this host name; use localhost or an IP "
                         "address, or start 'spotter serve' with --allow-host NAME");
    }
    return !origin || str_eq(str_after(origin, "http://"), host) ||
           str_eq(str_after(origin, "https://"), host) ||
           error_set(err, ERROR_DENIED,
                     "the request comes from another site; a proxy must keep the Host header");
}

bool web_auth_is_signed_in(const struct server_config *config, const struct strv *headers)
{
    return auth_same_secret(http_header(headers, WEB_AUTH_HEADER) ?: "", config->web_secret);
}

/* "EXPIRY/SUBJECT/MAC" */
static char *ticket_until(const struct server_config *config, const char *subject, int64_t until_ms)
{
    struct buf ticket = {0};
    buf_printf(&ticket, "%" PRId64 "/", until_ms);
    wire_add_encoded(&ticket, subject, "");
    buf_add_char(&ticket, '/');
    SCOPED(freep) char *mac = access_keys_derive(config->web_secret, ticket.data);
    buf_add_str(&ticket, mac);
    return buf_take(&ticket);
}

char *web_auth_make_ticket(const struct server_config *config, const char *subject, int64_t now_ms)
{
    return ticket_until(config, subject, now_ms + TICKET_MS);
}

char *web_auth_read_ticket(const struct server_config *config, const char *ticket, int64_t now_ms)
{
    SCOPED(strv_done) struct strv parts = {0};
    strv_split(&parts, ticket, "/");
    int64_t until_ms;
    if (parts.len != 3 || !str_to_int(parts.items[0], now_ms, INT64_MAX, &until_ms)) {
        return NULL;
    }
    SCOPED(freep) char *subject = wire_decode(parts.items[1]);
    SCOPED(freep) char *right = subject ? ticket_until(config, subject, until_ms) : NULL;
    return right && auth_same_secret(ticket, right) ? TAKE(subject) : NULL;
}
