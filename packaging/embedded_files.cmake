# Writes the files that the binary carries, byte for byte, into the C file that `embedded_files`
# then names: those of the web page, the hook for the SDKs, and the stand-in for model servers.
function(read_as_literal path result)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
    file(READ "${path}" hex HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
    set(${result} "\"${escaped}\"" PARENT_SCOPE)
endfunction()

file(GLOB page_files CONFIGURE_DEPENDS src/server/web/static/*)
set(rows "")
foreach(path IN LISTS page_files)
    cmake_path(GET path FILENAME name)
    read_as_literal("${path}" content)
    string(APPEND rows "    {\"${name}\", ${content}},\n")
endforeach()
read_as_literal("${CMAKE_SOURCE_DIR}/src/cli/sitecustomize.py" hook)
read_as_literal("${CMAKE_SOURCE_DIR}/src/host/serving/stand_in.py" stand_in)

set(embedded_files "${CMAKE_BINARY_DIR}/embedded_files.c")
file(CONFIGURE OUTPUT "${embedded_files}" @ONLY CONTENT [[
#include "cli/sdk_hook.h"
#include "host/serving/serving.h"
#include "server/web/web.h"

const struct web_file web_files[] = {
@rows@    {0},
};

const char sdk_hook_source[] = @hook@;
const char serving_stand_in_source[] = @stand_in@;
]])
