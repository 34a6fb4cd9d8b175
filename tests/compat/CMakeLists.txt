find_library(SYSTEM_PSM2 libpsm2.so.2)

add_test(NAME compat.variables
  COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_variables.py $<TARGET_FILE:hello>
    ${PROJECT_SOURCE_DIR}/docs/compatibility.md ${SYSTEM_PSM2})

# The API suite as a user of Intel's library would have built it: with its headers, and linked to it.
if(ANYPSM_SANITIZE)
  return()
elseif(SYSTEM_PSM2 AND EXISTS ${ANYPSM_REFERENCE_HEADERS}/psm2.h)
  set(api ${PROJECT_SOURCE_DIR}/tests/api)
  add_executable(compat-suite)
  foreach(part api-harness api-cases api-suite)
    get_target_property(sources ${part} SOURCES)
    list(TRANSFORM sources PREPEND ${api}/)
    target_sources(compat-suite PRIVATE ${sources})
  endforeach()
  target_include_directories(compat-suite PRIVATE ${api}/harness ${ANYPSM_REFERENCE_HEADERS})
  target_link_libraries(compat-suite PRIVATE ${SYSTEM_PSM2} PkgConfig::CMOCKA Threads::Threads)
  set(suite --suite $<TARGET_FILE:compat-suite>)
endif()

set(isolated WRAPPER ${PROJECT_SOURCE_DIR}/tests/support/loopback-only)
set(compare SCRIPT ${CMAKE_CURRENT_SOURCE_DIR}/compare.py ${suite} --intel ${SYSTEM_PSM2})

add_client_test(compat.ours LONG ${isolated} ${compare} ours)
# Intel's library does not start without an adapter, even for shared memory.
add_client_test(compat.intel LONG ${isolated} $<TARGET_FILE:psm2-model> --procs-per-node 1000 --
  ${compare} intel)
