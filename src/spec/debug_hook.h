/* debug_hook: reads what a request asks of smdebug, the Debugger's hook inside the script. Pure. */
#pragma once

#include "base/json.h"

#define DEBUG_HOOK_CONFIG "DebugHookConfig"
#define DEBUG_HOOK_OUTPUT DEBUG_HOOK_CONFIG ".S3OutputPath"
#define DEBUG_HOOK_LEAF "debug-output"

/* Whether the user chose collections or hook parameters. The SDK sends the configuration unasked,
 * and adds collections for some built-in rules. */
bool debug_hook_is_wanted(const json_t *request);

/* Where the hook is to save, as the script sees it. */
char *debug_hook_local_path(const json_t *request);

/* The request's field that says where tensors go: its own, or else that of the job's output. */
const char *debug_hook_output_field(const json_t *request);
