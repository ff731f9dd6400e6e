/* What comes from a cluster and its store. The input's first byte says what the rest is. */
#include "backend/kubernetes/hub_protocol.h"
#include "backend/kubernetes/kube_objects.h"
#include "backend/kubernetes/kube_options.h"
#include "backend/kubernetes/kube_status.h"
#include "backend/stream/piece.h"
#include "base/path.h"
#include "fuzz.h"
#include "job/abroad/relay_judge.h"

static struct spec *spec_with(const json_t *options)
{
    SCOPED_JSON json_t *request =
        json_pack("{ss s{si}}", "TrainingJobName", "j", "ResourceConfig", "InstanceCount", 2);
    SCOPED_JSON json_t *settings =
        json_pack("{ss sO*}", SETTING_IMAGE, "i", KUBE_OPTIONS_SETTING, options);
    return spec_load(request, settings);
}

static void check_pieces(const char *data, size_t len)
{
    struct error err;
    struct piece piece;
    for (size_t used; piece_parse(data, len, &piece, &used, &err) && used > 0; len -= used) {
        CHECK(used <= len && piece.data + piece.len == data + used && path_is_confined(piece.path));
        data += used;
    }
}

static void check_head(const char *data, size_t len)
{
    struct error err;
    SCOPED(stream_head_done) struct stream_head head = {0};
    if (stream_head_parse(&head, data, len, &err)) {
        CHECK(head.tail.len < STREAM_SEGMENT_BYTES);
        free(job_stream_segment_key(json_object_get(head.record, "Writers"), 3));
    }
}

static void check_base64(char *data, size_t len)
{
    SCOPED_JSON json_t *encoded = hub_protocol_encode(&(struct buf){data, len, len});
    SCOPED(buf_done) struct buf again = {0};
    CHECK(hub_protocol_decode(encoded, &again) && again.len == len &&
          !memcmp(buf_str(&again), data, len));
    SCOPED_JSON json_t *any = json_text(data);
    hub_protocol_decode(any, &again);
}

/* The same list stands for the objects and for their events. */
static void check_objects(const char *text)
{
    SCOPED_JSON json_t *items = json_loads(text, 0, NULL);
    SCOPED(spec_freep) struct spec *spec = spec_with(NULL);
    SCOPED(cluster_view_done) struct cluster_view view = {0};
    if (kube_status_read(spec, items, &view)) {
        kube_status_explain(spec, items, &view);
    }
    SCOPED(state_done) struct state state;
    state_init(&state, STATE_QUEUED, "", 1);
    free(
        relay_judge(&(struct relay_facts){spec, true, .view = &view, .view_is_new = true}, &state));
    CHECK(fuzz_is_utf8(state_current(&state)->message));
}

static void check_options(const char *text)
{
    SCOPED(strv_done) struct strv lines = {0};
    SCOPED_JSON json_t *options = json_array();
    struct error err;
    strv_split(&lines, fuzz_is_utf8(text) ? text : "", "\n");
    VEC_EACH(line, &lines) {
        kube_options_add(options, *line, &err);
    }
    SCOPED(spec_freep) struct spec *spec = spec_with(options);
    SCOPED_JSON json_t *job = kube_objects_job(spec);
    CHECK(json_object_get(job, "spec"));
}

void fuzz_one(char *data, size_t len)
{
    if (len == 0) {
        return;
    }
    switch (*data) {
    case 'h':
        check_head(data + 1, len - 1);
        break;
    case 'k':
        check_objects(data + 1);
        break;
    case 'o':
        check_options(data + 1);
        break;
    default:
        check_pieces(data + 1, len - 1);
        check_base64(data + 1, len - 1);
    }
}
