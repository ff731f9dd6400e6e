/* STS and IAM, as far as the SDKs ask them: there is one account, and every role may do all. */
#include "aws/wire.h"
#include "base/str.h"
#include "formats/xml.h"
#include "server/protocol.h"

static void reply_xml(struct exchange *exchange, int status)
{
    exchange->reply.status = status;
    strv_add(&exchange->reply.headers, "Content-Type: text/xml");
}

static void refuse(struct exchange *exchange, int status, const char *code, const char *message)
{
    struct buf *out = &exchange->reply.body;
    buf_add_str(out, "<ErrorResponse><Error>");
    xml_add_element(out, "Type", status < 500 ? "Sender" : "Receiver");
    xml_add_element(out, "Code", code);
    xml_add_element(out, "Message", xml_can_carry(message) ? message : code);
    buf_add_str(out, "</Error></ErrorResponse>");
    reply_xml(exchange, status);
}

static char *form_value(const struct exchange *exchange, const char *name)
{
    SCOPED(strv_done) struct strv pairs = {0};
    strv_split(&pairs, buf_str(&exchange->body), "&");
    return wire_decode(strv_getenv(&pairs, name) ?: "") ?: xstrdup("");
}

static void reply_result(struct exchange *exchange, const char *action, const char *result)
{
    buf_printf(&exchange->reply.body, "<%sResponse><%sResult>%s</%sResult></%sResponse>", action,
               action, result, action, action);
    reply_xml(exchange, 200);
}

static void answer_sts(struct exchange *exchange)
{
    SCOPED(freep) char *action = form_value(exchange, "Action");
    if (!str_eq(action, "GetCallerIdentity")) {
        protocol_unsupported(exchange, &service_sts, "The action", action);
        return;
    }
    /* SDK v3 takes the caller's role for the job's, and refuses a user. */
    reply_result(exchange, action,
                 "<Account>" SERVICE_ACCOUNT "</Account><UserId>spotter</UserId>"
                 "<Arn>arn:aws:sts::" SERVICE_ACCOUNT ":assumed-role/spotter/spotter</Arn>");
}

static void get_role(struct exchange *exchange)
{
    SCOPED(freep) char *name = form_value(exchange, "RoleName");
    if (!*name || !xml_can_carry(name)) {
        refuse(exchange, 400, "ValidationError", "RoleName is required, as text");
        return;
    }
    SCOPED(freep) char *arn = xasprintf("arn:aws:iam::" SERVICE_ACCOUNT ":role/%s", name);
    SCOPED(buf_done) struct buf role = {0};
    buf_add_str(&role, "<Role><Path>/</Path><RoleId>spotter</RoleId>"
                       "<CreateDate>1970-01-01T00:00:00Z</CreateDate>");
    xml_add_element(&role, "RoleName", name);
    xml_add_element(&role, "Arn", arn);
    buf_add_str(&role, "</Role>");
    reply_result(exchange, "GetRole", role.data);
}

static void answer_iam(struct exchange *exchange)
{
    SCOPED(freep) char *action = form_value(exchange, "Action");
    if (str_eq(action, "GetRole")) {
        get_role(exchange);
    } else if (str_eq(action, "SimulatePrincipalPolicy")) {
        reply_result(exchange, action, "<EvaluationResults/><IsTruncated>false</IsTruncated>");
    } else {
        protocol_unsupported(exchange, &service_iam, "The action", action);
    }
}

const struct service service_sts = {"sts", .answer = answer_sts, .refuse = refuse};
const struct service service_iam = {"iam", .answer = answer_iam, .refuse = refuse};
