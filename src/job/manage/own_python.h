/* own_python: records which Python a job has, so that a job that resumes it has the same one from
 * any shell. */
#pragma once

#include "spec/spec.h"

/* Records this process's Python, and the variables that go with it, unless the settings have that
 * already. A job in an image has the image's. */
void own_python_record(const json_t *request, json_t *settings);

/* Decides what a job that resumes `name` keeps of that record, and tells the user if this shell
 * would have given it another Python. */
void own_python_resume(const char *name, json_t *settings);
