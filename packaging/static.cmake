# Makes `spotter` from `core` and static archives of what pkg-config found in DEPS.
# An archive below CMAKE_PREFIX_PATH is preferred, which is how a user relinks.
execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/libraries.sh ${DEPS_LIBRARIES}
                OUTPUT_VARIABLE prefixes OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\n" ";" prefixes "${prefixes}")

# pkg-config's --static would add all that Debian's builds can use; we reach only these.
set(indirect z)
foreach(name IN LISTS DEPS_LIBRARIES indirect)
    unset(archive)
    find_library(archive lib${name}.a HINTS ${prefixes} PATH_SUFFIXES lib NO_CACHE REQUIRED)
    list(APPEND archives ${archive})
endforeach()

list(TRANSFORM prefixes APPEND /include OUTPUT_VARIABLE headers)
target_include_directories(core SYSTEM PUBLIC ${headers} ${DEPS_INCLUDE_DIRS})

# An archive exposes its internal names, such as jansson's utf8_encode, and one of ours would clash
# with it or silently replace it. So our code is first joined into one object that shows only main.
add_library(main OBJECT src/cli/main.c)
target_link_libraries(main PRIVATE core)
add_custom_command(OUTPUT spotter.o
                   COMMAND ${CMAKE_LINKER} -r -o spotter.o $<TARGET_OBJECTS:main> $<TARGET_FILE:core>
                   COMMAND ${CMAKE_OBJCOPY} --keep-global-symbol=main spotter.o
                   DEPENDS main $<TARGET_OBJECTS:main> core VERBATIM)

add_executable(spotter spotter.o)
set_target_properties(spotter PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(spotter PRIVATE "$<LINK_GROUP:RESCAN,${archives}>" Threads::Threads m)
# notices.py reads the map, to learn what went in.
target_link_options(spotter PRIVATE -static-pie
                    LINKER:--gc-sections,-z,noexecstack,-z,now,-z,pack-relative-relocs
                    LINKER:-Map=spotter.map)
