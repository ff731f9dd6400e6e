#include "backend/core/backend_cluster.h"

void cluster_view_done(struct cluster_view *view)
{
    free(view->keeper_node);
    free(view->waiting);
    json_decref(view->last_word);
    json_decref(view->losses);
    *view = (struct cluster_view){0};
}
