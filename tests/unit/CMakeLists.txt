# Each test_*.c is one program, in the folder that its subject has in src/. All may use support/.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC support)
target_link_options(test_support PUBLIC LINKER:--wrap=clock_gettime,--wrap=nanosleep
                    LINKER:--undefined=fake_clock_stop)
target_link_libraries(test_support PUBLIC core PkgConfig::CMOCKA)

file(GLOB tests CONFIGURE_DEPENDS */test_*.c)
foreach(source ${tests})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
    set_tests_properties(${name} PROPERTIES TIMEOUT 300 ENVIRONMENT AWS_EC2_METADATA_DISABLED=true)
endforeach()

# The fault sweeps run whole mirrors a step at a time. inline_worker.c takes the place of
# sys/worker.c, and party.c has the wrappers.
add_library(mirror_sweep OBJECT mirror/audit.c mirror/inline_worker.c mirror/party.c mirror/sweep.c)
target_link_libraries(mirror_sweep PUBLIC test_support)
target_link_options(mirror_sweep PUBLIC LINKER:--wrap=dirwatch_new,--wrap=poll,--wrap=store_open
                    LINKER:--wrap=thread_each,--wrap=writer_id_judge)
target_link_libraries(test_mirror_faults PRIVATE mirror_sweep)
target_link_libraries(test_shared_faults PRIVATE mirror_sweep)
target_link_libraries(test_nan_saves PRIVATE mirror_sweep)
set_tests_properties(test_mirror_faults test_shared_faults PROPERTIES COST 60) # so they start first
