add_library(api-harness OBJECT
  harness/buffer.c harness/check.c harness/job.c harness/main.c harness/transfer.c)
target_include_directories(api-harness PUBLIC harness)
target_link_libraries(api-harness PUBLIC psm2 PkgConfig::CMOCKA Threads::Threads)

# The cases and their harness, without the memory that buffers live in (harness/memory.h). A program
# that links this and an implementation of that header is the whole suite.
add_library(api-cases OBJECT
  cases/library.c cases/errors.c cases/endpoints.c cases/connections.c cases/addresses.c
  cases/options.c
  cases/matching.c cases/probes.c cases/completion.c cases/sends.c cases/sizes.c cases/traffic.c
  cases/am_handlers.c cases/am_traffic.c cases/threads.c)
target_sources(api-cases INTERFACE $<TARGET_OBJECTS:api-harness>)
target_link_libraries(api-cases PUBLIC api-harness)

add_executable(api-suite harness/memory_host.c)
target_link_libraries(api-suite PRIVATE api-cases)

# add_api_test(NAME [ENVIRONMENT VAR=VALUE...] [WRAPPER COMMAND...] [ARGS OPTION...]
#              [LABELS LABEL...] [TIMEOUT SECONDS] [TARGET EXECUTABLE])
# Registers a run of the suite. Any directory that is added after this one may call it.
function(add_api_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "TIMEOUT;TARGET" "ENVIRONMENT;WRAPPER;ARGS;LABELS")
  if(NOT test_TARGET)
    set(test_TARGET api-suite)
  endif()
  if(NOT test_TIMEOUT)
    set(test_TIMEOUT 900)
  endif()
  add_test(NAME ${name} COMMAND ${test_WRAPPER} $<TARGET_FILE:${test_TARGET}> ${test_ARGS})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${test_ENVIRONMENT}" LABELS "${test_LABELS}"
    TIMEOUT ${test_TIMEOUT} SKIP_RETURN_CODE 77)
endfunction()

set(self PSM2_DEVICES=self)
set(shm PSM2_DEVICES=self,shm)
set(udp PSM2_DEVICES=self,hfi PSM2_HAL=udp PSM2_UDP_IFACE=lo)

add_api_test(api-self ENVIRONMENT ${self} ARGS --self)
add_api_test(api-shm ENVIRONMENT ${shm})
add_api_test(api-udp ENVIRONMENT ${udp})
add_api_test(api-udp-loss ENVIRONMENT ${udp} WRAPPER ${CMAKE_CURRENT_SOURCE_DIR}/lossy-loopback)

# With a key no bounce is believed, so only silence shows a peer's death.
set(with_key ${PROJECT_SOURCE_DIR}/tests/support/with-key)
add_api_test(api-udp-sealed ENVIRONMENT ${udp} WRAPPER ${with_key} ARGS --data)
add_api_test(api-udp-sealed-long ENVIRONMENT ${udp} WRAPPER ${with_key} ARGS --skip peer_dies_*
  LABELS long)
add_api_test(api-udp-sealed-deaths ENVIRONMENT ${udp} PSM2_PEER_TIMEOUT=3 WRAPPER ${with_key}
  ARGS peer_dies_* LABELS long)
add_api_test(api-udp-sealed-loss ENVIRONMENT ${udp} ARGS --data LABELS long
  WRAPPER ${with_key} ${CMAKE_CURRENT_SOURCE_DIR}/lossy-loopback)

set(largest --long --deadline 800)
add_api_test(api-self-long ENVIRONMENT ${self} ARGS --self ${largest} LABELS long)
add_api_test(api-shm-long ENVIRONMENT ${shm} ARGS ${largest} LABELS long)
add_api_test(api-udp-long ENVIRONMENT ${udp} ARGS ${largest} LABELS long)
# Each takes 8 GiB.
set_tests_properties(api-self-long api-shm-long api-udp-long PROPERTIES RESOURCE_LOCK memory)
