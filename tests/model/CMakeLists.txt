add_executable(model-link test_link.c)
target_link_libraries(model-link PRIVATE model_link PkgConfig::CMOCKA)
add_test(NAME model.link COMMAND model-link)

add_executable(model-scenarios
  breach_driver.c breach_pio.c breach_sdma.c client.c device_eager.c device_expected.c
  device_files.c device_poll.c device_recovery.c kernels.c scenario.c)
target_compile_definitions(model-scenarios PRIVATE MODEL_PROGRAM="$<TARGET_FILE:psm2-model>")
target_link_libraries(model-scenarios PRIVATE Threads::Threads)

if(ANYPSM_SANITIZE)
  target_compile_definitions(model-scenarios PRIVATE SANITIZED)
else()
  set(psm2_run $<TARGET_FILE:psm2-run>)
endif()

# The ping-pong example, on the libpsm2 that the system has.
find_library(SYSTEM_PSM2 libpsm2.so.2)
if(SYSTEM_PSM2)
  add_executable(model-pingpong
    ${PROJECT_SOURCE_DIR}/examples/pingpong.c ${PROJECT_SOURCE_DIR}/examples/meet.c)
  target_include_directories(model-pingpong PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(model-pingpong PRIVATE ${SYSTEM_PSM2} Threads::Threads)
  target_compile_options(model-pingpong PRIVATE -fno-sanitize=all)
  target_link_options(model-pingpong PRIVATE -fno-sanitize=all)
endif()

find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
  add_executable(model-exercise ../mpi/exercise.c)
  target_link_libraries(model-exercise PRIVATE MPI::MPI_C)
  target_compile_options(model-exercise PRIVATE -fno-sanitize=all)
  target_link_options(model-exercise PRIVATE -fno-sanitize=all)
endif()

add_library(model-aligned-malloc MODULE aligned_malloc.c)
target_compile_options(model-aligned-malloc PRIVATE -fno-sanitize=all -fno-builtin)
target_link_options(model-aligned-malloc PRIVATE -fno-sanitize=all)
set_target_properties(model-aligned-malloc PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(paths
  PYTHONDONTWRITEBYTECODE=1
  TEST_ALIGNED_MALLOC=$<TARGET_FILE:model-aligned-malloc>
  TEST_CMAKE=${CMAKE_COMMAND}
  TEST_EXERCISE=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/model-exercise
  TEST_INSTALL_SCRIPT=${PROJECT_BINARY_DIR}/model/cmake_install.cmake
  TEST_MODEL=$<TARGET_FILE:psm2-model>
  TEST_PINGPONG=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/model-pingpong
  TEST_PSM2_RUN=${psm2_run}
  TEST_SCENARIOS=$<TARGET_FILE:model-scenarios>
  TEST_SYSTEM_PSM2=${SYSTEM_PSM2})

# add_model_test(NAME SCRIPT [CLASS] [WRAPPER COMMAND...])
function(add_model_test name script)
  cmake_parse_arguments(PARSE_ARGV 2 test "" "" "WRAPPER")
  add_test(NAME model.${name} COMMAND ${test_WRAPPER}
    ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${test_UNPARSED_ARGUMENTS})
  set_tests_properties(model.${name} PROPERTIES
    ENVIRONMENT "${paths}" SKIP_RETURN_CODE 77 TIMEOUT 900)
endfunction()

set(isolated WRAPPER ${PROJECT_SOURCE_DIR}/tests/support/loopback-only)
add_model_test(command test_command.py)
add_model_test(nodes test_nodes.py)
add_model_test(rules test_scenarios.py Rules)
add_model_test(device test_scenarios.py Device)
add_model_test(faults test_faults.py)
add_model_test(intel.pingpong test_intel.py PingPong)
add_model_test(intel.netpipe test_intel.py NetPipe ${isolated})
add_model_test(intel.libfabric test_intel.py Libfabric)
add_model_test(intel.pingpong_matrix test_intel.py PingPongMatrix)
add_model_test(intel.netpipe_matrix test_intel.py NetPipeMatrix ${isolated})
add_model_test(intel.sharing test_intel.py Sharing ${isolated})
set_tests_properties(model.intel.pingpong_matrix model.intel.netpipe_matrix model.intel.sharing
  PROPERTIES LABELS long)

# Without pidfds, the model has another way to see processes end.
if(NOT ANYPSM_SANITIZE AND NOT CMAKE_CROSSCOMPILING AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  foreach(name command nodes)
    add_model_test(linux_4_18.${name} test_${name}.py WRAPPER as-linux-4.18)
  endforeach()
endif()
