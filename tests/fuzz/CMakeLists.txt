# Each fuzz_NAME.c is one program and one test. With SPOTTER_FUZZ the test fuzzes; without, it
# replays the inputs that the fuzzer starts from: inputs/NAME/, and the fixtures named here.
set(fixtures_checkpoint fixtures/formats/killed fixtures/formats/unknown fixtures/formats/whole)
set(fixtures_diagnoser failures/recorded failures/written)
set(fixtures_pyvalue contract-cases/toolkit-defects)
set(fixtures_tensors fixtures/formats/tensors)
set(fixtures_tfevents fixtures/formats/events)

set(SPOTTER_FUZZ_SECONDS 60 CACHE STRING "How long each target is fuzzed")

add_library(fuzz_support STATIC fuzz.c)
target_link_libraries(fuzz_support PUBLIC core)
if(SPOTTER_FUZZ)
    target_link_options(fuzz_support PUBLIC -fsanitize=fuzzer)
else()
    target_sources(fuzz_support PRIVATE replay.c)
endif()

file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${targets})
    get_filename_component(program ${source} NAME_WE)
    string(REGEX REPLACE "^fuzz_" "" name ${program})
    add_executable(${program} ${source})
    target_link_libraries(${program} PRIVATE fuzz_support)

    set(arguments fuzz/inputs/${name} ${fixtures_${name}})
    if(SPOTTER_FUZZ)
        set(grown ${PROJECT_BINARY_DIR}/corpus/${name})
        file(MAKE_DIRECTORY ${grown})
        list(PREPEND arguments -max_total_time=${SPOTTER_FUZZ_SECONDS} -max_len=20000 -timeout=10
             -malloc_limit_mb=64 -entropic_scale_per_exec_time=1 -dict=fuzz/words/${name}.dict
             -artifact_prefix=${PROJECT_BINARY_DIR}/${name}- ${grown})
    endif()
    add_test(NAME ${program} COMMAND ${program} ${arguments}
             WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
    set_tests_properties(${program} PROPERTIES ENVIRONMENT AWS_EC2_METADATA_DISABLED=true)
endforeach()

target_link_options(fuzz_s3_replies PRIVATE LINKER:--wrap=http_send,--wrap=progress_sleep)
target_link_options(fuzz_streams PRIVATE LINKER:--wrap=socket,--wrap=connect)
target_link_options(fuzz_requests PRIVATE LINKER:--wrap=fsync)
