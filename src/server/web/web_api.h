/* web_api: declares the calls that the page makes to the server. Only the page of the same build
 * relies on it. */
#pragma once

#include "job/record/job.h"
#include "server/core/json_protocol.h"
#include "server/web/web.h"

#define WEB_DOWNLOADS WEB_ROOT "/download/"

/* The job that the input's Name means. Call job_done either way. */
bool web_jobs_load(const struct call *call, struct job *job, struct error *err);

bool web_list_read(const struct call *call, struct error *err);

bool web_jobs_list_saves(const struct call *call, struct error *err);
bool web_jobs_describe(const struct call *call, struct error *err);
bool web_jobs_stop(const struct call *call, struct error *err);

bool web_trials_read(const struct call *call, struct error *err);

bool web_executions_list(const struct call *call, struct error *err);
bool web_executions_read(const struct call *call, struct error *err);

bool web_log_read(const struct call *call, struct error *err);

bool web_charts_read(const struct call *call, struct error *err);

/* A file is "log", "metrics", or "output/" and a key below the job's output. */
bool web_download_list(const struct call *call, struct error *err);
bool web_download_link(const struct call *call, struct error *err);

/* Replies to a request for such a link. Call web_download_release either way. */
bool web_download_answer(struct exchange *exchange, const char *ticket, struct error *err);
void web_download_release(struct exchange *exchange);
