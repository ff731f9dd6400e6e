cmake_minimum_required(VERSION 3.25)
project(spotter VERSION 0.1.0 LANGUAGES C)

option(SPOTTER_TESTS "Build the unit tests" OFF)
option(SPOTTER_BENCH "Build what the benchmarks need" OFF)
option(SPOTTER_FUZZ "Link the fuzz targets with libFuzzer; needs clang" OFF)
option(SPOTTER_STATIC "Link one static PIE; needs Debian, see docs/guides/install.md" OFF)
set(SPOTTER_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wswitch-enum -Wvla
                    -Wmissing-prototypes -fstack-protector-strong)
if(SPOTTER_SANITIZE)
    add_compile_options(-fsanitize=${SPOTTER_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${SPOTTER_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(DEPS REQUIRED IMPORTED_TARGET
                  expat fuse3 jansson libarchive libcrypto libcurl libevent_core libisal
                  libmicrohttpd libpcre2-8 libssl libxxhash sqlite3)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
list(FILTER sources EXCLUDE REGEX "/src/cli/main\\.c$")
include(packaging/embedded_files.cmake)
add_library(core STATIC ${sources} ${embedded_files})
target_include_directories(core PUBLIC src)
target_compile_definitions(core PUBLIC SPOTTER_VERSION="${PROJECT_VERSION}")

if(SPOTTER_STATIC)
    include(packaging/static.cmake)
else()
    target_link_libraries(core PUBLIC PkgConfig::DEPS Threads::Threads m)
    add_executable(spotter src/cli/main.c)
    target_link_libraries(spotter PRIVATE core)
endif()
install(TARGETS spotter)

if(SPOTTER_TESTS OR SPOTTER_BENCH)
    foreach(program simulate_pods simulate_saves simulate_search)
        add_executable(${program} bench/${program}.c)
        target_link_libraries(${program} PRIVATE core)
    endforeach()
endif()

if(SPOTTER_TESTS OR SPOTTER_FUZZ)
    enable_testing()
    add_subdirectory(tests/fuzz)
endif()
if(SPOTTER_TESTS)
    add_subdirectory(tests/unit)
endif()
