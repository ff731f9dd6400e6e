#include "aws/endpoint.h"

#include <string.h>

#include "aws/wire.h"
#include "base/mem.h"
#include "base/str.h"

#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"

enum { LABEL_MAX_BYTES = 63 };

static bool made_of(const char *text, const char *characters)
{
    return *text && !text[strspn(text, characters)];
}

bool endpoint_region_valid(const char *region)
{
    return region && made_of(region, LOWER UPPER DIGITS "-_") && strlen(region) <= LABEL_MAX_BYTES;
}

static const char *configured_url(const struct aws_config *config, const char *service)
{
    if (aws_is_true(aws_config_setting(config, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
                                       "ignore_configured_endpoint_urls"))) {
        return NULL;
    }
    const char *url = str_eq(service, "s3") ? aws_config_env(config, "AWS_ENDPOINT_URL_S3")
                                                  ?: aws_config_env(config, "S3_ENDPOINT_URL")
                                            : aws_config_env(config, "AWS_ENDPOINT_URL_STS");
    const char *services = aws_config_get(config, config->profile, "services");
    SCOPED(freep) char *heading = xasprintf("services %s", services ?: "");
    SCOPED(freep) char *key = xasprintf("%s.endpoint_url", service);
    url = url ?: aws_config_env(config, "AWS_ENDPOINT_URL");
    url = url ?: aws_config_find(&config->settings, heading, key);
    url = url ?: aws_config_get(config, config->profile, key);
    return url ?: aws_config_get(config, config->profile, "endpoint_url");
}

static bool parse_url(struct endpoint *endpoint, const char *url, struct error *err)
{
    endpoint->plain = str_starts(url, "http://");
    const char *rest = str_after(url, endpoint->plain ? "http://" : "https://") ?: "";
    size_t host_len = strcspn(rest, "/");
    size_t len = strlen(rest);
    while (len > host_len && rest[len - 1] == '/') {
        len--;
    }
    endpoint->host = xstrndup(rest, host_len);
    endpoint->base = xstrndup(rest + host_len, len - host_len);
    if (!made_of(endpoint->host, LOWER UPPER DIGITS "-_.:[]") || strpbrk(rest, "?# ")) {
        return error_set(err, ERROR_INVALID,
                         "the endpoint '%s' is not a URL; write it as https://HOST or "
                         "http://HOST:PORT",
                         strchr(url, '@') ?: url);
    }
    return true;
}

static bool load_style(struct endpoint *endpoint, const struct aws_config *config,
                       struct error *err)
{
    static const char *const names[] = {
        [ENDPOINT_AUTO] = "auto", [ENDPOINT_PATH] = "path", [ENDPOINT_VIRTUAL] = "virtual"};
    const char *name =
        aws_config_setting(config, "SPOTTER_S3_ADDRESSING_STYLE", "s3.addressing_style") ?: "auto";
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (str_eq(name, names[i])) {
            endpoint->style = (enum endpoint_style)i;
            return true;
        }
    }
    return error_set(err, ERROR_INVALID,
                     "'%s' is not an S3 addressing style; write auto, path or virtual", name);
}

bool endpoint_load(struct endpoint *endpoint, const struct aws_config *config, const char *service,
                   struct error *err)
{
    const char *region = aws_config_env(config, "AWS_REGION")
                             ?: aws_config_setting(config, "AWS_DEFAULT_REGION", "region");
    endpoint->service = service;
    endpoint->region = xstrdup(region ?: "us-east-1");
    endpoint->fips =
        aws_is_true(aws_config_setting(config, "AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint"));
    endpoint->dual_stack = aws_is_true(
        aws_config_setting(config, "AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint"));
    if (!endpoint_region_valid(endpoint->region)) {
        return error_set(err, ERROR_INVALID,
                         "'%s' is not a region; set AWS_REGION to one such as eu-west-1", region);
    }
    const char *url = configured_url(config, service);
    return (!url || parse_url(endpoint, url, err)) && load_style(endpoint, config, err);
}

void endpoint_done(struct endpoint *endpoint)
{
    free(endpoint->region);
    free(endpoint->host);
    free(endpoint->base);
    *endpoint = (struct endpoint){0};
}

/* A group of Amazon's regions, with domains of its own. */
struct partition {
    const char *region_prefix;
    const char *domain;
    const char *dual_stack_domain; /* for every service but S3 */
    bool sts_is_fips;              /* STS's ordinary IPv4 name is also its FIPS name */
};

static const struct partition *partition_of(const char *region)
{
    static const struct partition partitions[] = {
        {"cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn", false},
        {"eusc-", "amazonaws.eu", "api.amazonwebservices.eu", false},
        {"eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk", false},
        {"us-gov-", "amazonaws.com", "api.aws", true},
        {"us-iso-", "c2s.ic.gov", "api.aws.ic.gov", false},
        {"us-isob-", "sc2s.sgov.gov", "api.aws.scloud", false},
        {"us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov", false},
        {"", "amazonaws.com", "api.aws", false},
    };
    const struct partition *partition = partitions;
    while (!str_starts(region, partition->region_prefix)) {
        partition++;
    }
    return partition;
}

static void add_amazon_host(struct buf *out, const struct endpoint *endpoint)
{
    const struct partition *partition = partition_of(endpoint->region);
    const char *domain = partition->domain;
    bool is_s3 = str_eq(endpoint->service, "s3");
    buf_add_str(out, endpoint->service);
    if (endpoint->fips && (is_s3 || endpoint->dual_stack || !partition->sts_is_fips)) {
        buf_add_str(out, "-fips");
    }
    if (endpoint->dual_stack && is_s3) {
        buf_add_str(out, ".dualstack");
    } else if (endpoint->dual_stack) {
        domain = partition->dual_stack_domain;
    }
    buf_printf(out, ".%s.%s", endpoint->region, domain);
}

static bool bucket_in_host(const struct endpoint *endpoint, const char *bucket)
{
    /* A dot would take the name out of the server's wildcard certificate. */
    bool fits = made_of(bucket, endpoint->plain ? LOWER DIGITS "-." : LOWER DIGITS "-") &&
                strlen(bucket) <= LABEL_MAX_BYTES;
    const char *host = endpoint->host;
    if (!fits || endpoint->style == ENDPOINT_PATH) {
        return false;
    }
    return !host ||
           (endpoint->style == ENDPOINT_VIRTUAL && *host != '[' && !made_of(host, DIGITS ".:"));
}

struct endpoint_target endpoint_target(const struct endpoint *endpoint, const char *bucket,
                                       const char *key, const char *query)
{
    struct buf host = {0};
    struct buf path = {0};
    buf_add_str(&path, endpoint->base ?: "");
    if (bucket && bucket_in_host(endpoint, bucket)) {
        buf_printf(&host, "%s.", bucket);
    } else if (bucket) {
        buf_printf(&path, "/%s", bucket);
    }
    if (endpoint->host) {
        buf_add_str(&host, endpoint->host);
    } else {
        add_amazon_host(&host, endpoint);
    }
    if (key || path.len == 0) {
        buf_add_char(&path, '/');
        wire_add_encoded(&path, key ?: "", "/");
    }
    char *url = xasprintf("%s://%s%s%s%s", endpoint->plain ? "http" : "https", host.data, path.data,
                          *query ? "?" : "", query);
    return (struct endpoint_target){buf_take(&host), buf_take(&path), url};
}

void endpoint_target_done(struct endpoint_target *target)
{
    free(target->host);
    free(target->path);
    free(target->url);
}
