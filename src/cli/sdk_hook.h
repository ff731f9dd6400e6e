/* sdk_hook: installs sitecustomize.py, which sends the SageMaker SDKs' calls of STS to our server.
 * It is for the programs that submit jobs, and no job gets it. */
#pragma once

#include "base/error.h"

/* The text of sitecustomize.py. The build defines it. */
extern const char sdk_hook_source[];

/* Writes the file into the home folder. The result is this process's PYTHONPATH with the file's
 * folder in front. */
bool sdk_hook_install(char **ret_python_path, struct error *err);

/* Takes the hook of any home off this process's PYTHONPATH, so that nothing inherits it. Call it
 * before there are threads. */
void sdk_hook_forget(void);
