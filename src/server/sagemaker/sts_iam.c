/* STS and IAM, as far as the SDKs ask them: there is one account, and every role may do all. */
#include "base/str.h"
#include "formats/xml.h"
#include "server/core/json_protocol.h"
#include "server/core/query_protocol.h"

static void answer_sts(struct exchange *exchange)
{
    SCOPED(freep) char *action = query_protocol_value(exchange, "Action");
    if (!str_eq(action, "GetCallerIdentity")) {
        json_protocol_unsupported(exchange, &service_sts, "The action", action);
        return;
    }
    /* SDK v3 takes the caller's role for the job's, and refuses a user. */
    query_protocol_reply(exchange, action,
                         "<Account>" SERVICE_ACCOUNT "</Account><UserId>spotter</UserId>"
                         "<Arn>arn:aws:sts::" SERVICE_ACCOUNT
                         ":assumed-role/spotter/spotter</Arn>");
}

static void get_role(struct exchange *exchange)
{
    SCOPED(freep) char *name = query_protocol_value(exchange, "RoleName");
    if (!*name || !xml_can_carry(name)) {
        query_protocol_refuse(exchange, 400, "ValidationError", "RoleName is required, as text");
        return;
    }
    SCOPED(freep) char *arn = xasprintf("arn:aws:iam::" SERVICE_ACCOUNT ":role/%s", name);
    SCOPED(buf_done) struct buf role = {0};
    buf_add_str(&role, "<Role><Path>/</Path><RoleId>spotter</RoleId>"
                       "<CreateDate>1970-01-01T00:00:00Z</CreateDate>");
    xml_add_element(&role, "RoleName", name);
    xml_add_element(&role, "Arn", arn);
    buf_add_str(&role, "</Role>");
    query_protocol_reply(exchange, "GetRole", role.data);
}

static void answer_iam(struct exchange *exchange)
{
    SCOPED(freep) char *action = query_protocol_value(exchange, "Action");
    if (str_eq(action, "GetRole")) {
        get_role(exchange);
    } else if (str_eq(action, "SimulatePrincipalPolicy")) {
        query_protocol_reply(exchange, action,
                             "<EvaluationResults/><IsTruncated>false</IsTruncated>");
    } else {
        json_protocol_unsupported(exchange, &service_iam, "The action", action);
    }
}

const struct service service_sts = {"sts", .answer = answer_sts, .refuse = query_protocol_refuse};
const struct service service_iam = {"iam", .answer = answer_iam, .refuse = query_protocol_refuse};
