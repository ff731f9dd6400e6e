#include "host/attempt/resource_config.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>

#include "base/str.h"

const char *resource_config_address(const struct attempt *attempt, size_t host)
{
    const struct strv *addresses = &attempt->roster.addresses;
    return addresses->len > 1 && host < addresses->len ? addresses->items[host] : "127.0.0.1";
}

static bool find_interface(const char *address, char **ret_name, struct error *err)
{
    if (str_starts(address, "127.")) {
        *ret_name = xstrdup("lo");
        return true;
    }
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all) < 0) {
        return error_errno(err, errno, "list the network interfaces");
    }
    char *name = NULL;
    for (const struct ifaddrs *one = all; one && !name; one = one->ifa_next) {
        const struct sockaddr_in *own = (const struct sockaddr_in *)one->ifa_addr;
        if (own && own->sin_family == AF_INET && own->sin_addr.s_addr == inet_addr(address)) {
            name = xstrdup(one->ifa_name);
        }
    }
    freeifaddrs(all);
    *ret_name = name;
    return name || error_set(err, ERROR_NOT_FOUND,
                             "no network interface has this host's address, %s", address);
}

/* SageMaker sorts them as text, so algo-10 comes before algo-2. */
static json_t *host_names(const struct spec *spec, size_t first, size_t count)
{
    SCOPED(strv_done) struct strv names = {0};
    for (size_t host = first; host < first + count; host++) {
        strv_add(&names, spec->hosts.items[host]);
    }
    strv_sort(&names);
    return json_from_strings(names.items);
}

static json_t *groups(const struct spec *spec)
{
    json_t *list = json_array();
    VEC_EACH(group, &spec->groups) {
        json_array_append_new(list, json_pack("{ss ss so}", "instance_group_name", group->name,
                                              "instance_type", group->instance_type, "hosts",
                                              host_names(spec, group->first, group->count)));
    }
    return list;
}

bool resource_config_of(const struct attempt *attempt, json_t **ret_config, struct error *err)
{
    const struct spec *spec = attempt->spec;
    const struct spec_group *group = spec_group_of(spec, attempt->host_index);
    SCOPED(freep) char *interface = NULL;
    if (!find_interface(resource_config_address(attempt, attempt->host_index), &interface, err)) {
        return false;
    }
    json_t *config = json_pack("{ss so ss ss}", "current_host", attempt->host, "hosts",
                               host_names(spec, 0, spec->hosts.len), "network_interface_name",
                               interface, "current_instance_type", group->instance_type);
    if (spec->hosts.len > 1 || spec->has_groups) {
        json_set_str(config, "current_group_name", group->name);
        json_object_set_new(config, "instance_groups", groups(spec));
    }
    *ret_config = config;
    return true;
}
