add_library(tools-sides OBJECT sides.c)
target_link_libraries(tools-sides PUBLIC psm2 Threads::Threads ${CMAKE_DL_LIBS})
foreach(program sealed stuck subject)
  add_executable(tools-${program} ${program}.c)
  target_link_libraries(tools-${program} PRIVATE tools-sides)
endforeach()

# These helpers are loaded into, or stand for, other people's programs.
add_compile_options(-fno-sanitize=all)
add_link_options(-fno-sanitize=all)
include_directories(${PROJECT_SOURCE_DIR}/include)
set(library_dir ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(tools-adapter MODULE adapter.c)
add_library(tools-damage MODULE damage.c)
target_link_libraries(tools-adapter PRIVATE ${CMAKE_DL_LIBS})
target_link_libraries(tools-damage PRIVATE ${CMAKE_DL_LIBS})
add_library(tools-libmpi MODULE libmpi.c)
target_include_directories(tools-libmpi PRIVATE ${PROJECT_SOURCE_DIR}/tools/run)
add_library(tools-rival SHARED rival.c)
set_target_properties(tools-rival PROPERTIES OUTPUT_NAME psm2 SOVERSION 2)

add_executable(tools-ask ask.c)
add_executable(tools-which-library which_library.c)
target_link_libraries(tools-which-library PRIVATE tools-rival ${CMAKE_DL_LIBS})
target_link_options(tools-which-library PRIVATE LINKER:--disable-new-dtags)

set(paths
  TEST_ADAPTER=$<TARGET_FILE:tools-adapter>
  TEST_ASK=$<TARGET_FILE:tools-ask>
  TEST_BUILD_DIR=${PROJECT_BINARY_DIR}
  TEST_DAMAGE=$<TARGET_FILE:tools-damage>
  TEST_HELLO=$<TARGET_FILE:hello>
  TEST_INFO=$<TARGET_FILE:psm2-info>
  TEST_LIBMPI=$<TARGET_FILE:tools-libmpi>
  TEST_PERF=$<TARGET_FILE:psm2-perf>
  TEST_STUCK=$<TARGET_FILE:tools-stuck>
  TEST_LIBRARY_DIR=${library_dir}
  TEST_PINGPONG=$<TARGET_FILE:pingpong>
  TEST_PSM2_RUN=$<TARGET_FILE:psm2-run>
  TEST_RIVAL=$<TARGET_FILE:tools-rival>
  TEST_SEALED=$<TARGET_FILE:tools-sealed>
  TEST_TWO_HOSTS=${PROJECT_SOURCE_DIR}/tests/support/two-hosts
  TEST_WHICH_LIBRARY=$<TARGET_FILE:tools-which-library>)

function(add_script_test name script)
  add_test(NAME ${name}
    COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${paths}" SKIP_RETURN_CODE 77 TIMEOUT 300)
endfunction()

add_script_test(examples.one_host test_examples.py OneHost)
add_script_test(examples.two_hosts test_examples.py TwoHosts)
add_script_test(bench test_bench.py)
add_script_test(settings.site_file test_settings.py SiteFile)
add_script_test(settings.hints test_settings.py Hints)
add_script_test(settings.job_key test_settings.py JobKey)
add_script_test(settings.default_site_file test_settings.py DefaultSiteFile)
add_script_test(diagnosis.one_host test_diagnosis.py Info Perf Reports)
add_script_test(diagnosis.two_hosts test_diagnosis.py PerfBetweenHosts)
add_script_test(sealing.key_file test_sealing.py KeyFile Process)
add_test(NAME sealing.capture COMMAND ${PROJECT_SOURCE_DIR}/tests/support/loopback-only
  ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_sealing.py Capture)
set_tests_properties(sealing.capture PROPERTIES ENVIRONMENT "${paths}" SKIP_RETURN_CODE 77
  TIMEOUT 300)
include(inspection.cmake)

# psm2-run would preload the library into plain programs, where a sanitized one cannot go.
if(NOT ANYPSM_SANITIZE)
  add_script_test(psm2_run test_psm2_run.py CommandLine Loading Defaults)
  add_script_test(psm2_run.shim test_psm2_run.py Shim)
  add_script_test(psm2_run.pml_cm test_psm2_run.py PmlCm)
  add_script_test(psm2_run.other_host test_psm2_run.py OtherHost)
  add_script_test(psm2_run.openmpi5 test_psm2_run.py OtherHostOfVersion5)
  add_script_test(sealing.launch test_sealing.py Launch)
  add_script_test(sealing.two_hosts test_sealing.py TwoHosts)
  add_script_test(settings.open_mpi test_settings.py OpenMpi)
  add_script_test(bench.switched test_bench_switched.py)
  add_script_test(support.two_hosts test_two_hosts.py)
endif()
