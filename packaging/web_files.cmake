# Writes the web page's files, byte for byte, into the C file that `web_files` then names.
file(GLOB page_files CONFIGURE_DEPENDS src/server/web/static/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})

set(rows "")
foreach(path IN LISTS page_files)
    cmake_path(GET path FILENAME name)
    file(READ "${path}" hex HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
    string(APPEND rows "    {\"${name}\", \"${escaped}\"},\n")
endforeach()

set(web_files "${CMAKE_BINARY_DIR}/web_files.c")
file(CONFIGURE OUTPUT "${web_files}" @ONLY CONTENT
     "#include \"server/web/web.h\"\n\nconst struct web_file web_files[] = {\n@rows@    {0},\n};\n")
