#include "server/core/query_protocol.h"

#include "aws/wire.h"
#include "base/mem.h"
#include "formats/xml.h"

static void reply_xml(struct exchange *exchange, int status)
{
    exchange->reply.status = status;
    strv_add(&exchange->reply.headers, "Content-Type: text/xml");
}

void query_protocol_refuse(struct exchange *exchange, int status, const char *code,
                           const char *message)
{
    struct buf *out = &exchange->reply.body;
    buf_add_str(out, "<ErrorResponse><Error>");
    xml_add_element(out, "Type", status < 500 ? "Sender" : "Receiver");
    xml_add_element(out, "Code", code);
    xml_add_element(out, "Message", xml_can_carry(message) ? message : code);
    buf_add_str(out, "</Error></ErrorResponse>");
    reply_xml(exchange, status);
}

char *query_protocol_value(const struct exchange *exchange, const char *name)
{
    SCOPED(strv_done) struct strv pairs = {0};
    strv_split(&pairs, buf_str(&exchange->body), "&");
    return wire_decode(strv_getenv(&pairs, name) ?: "") ?: xstrdup("");
}

void query_protocol_reply(struct exchange *exchange, const char *action, const char *result)
{
    buf_printf(&exchange->reply.body, "<%sResponse><%sResult>%s</%sResult></%sResponse>", action,
               action, result, action, action);
    reply_xml(exchange, 200);
}
