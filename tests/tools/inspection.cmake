# psm2-info --pid.
function(add_inspection_test name class)
  add_test(NAME inspection.${name} COMMAND ${ARGN} ${Python3_EXECUTABLE} -B
    ${CMAKE_CURRENT_SOURCE_DIR}/test_inspection.py ${class})
  set_tests_properties(inspection.${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300
    ENVIRONMENT "${paths};TEST_SUBJECT=$<TARGET_FILE:tools-subject>")
endfunction()

add_inspection_test(report Report)
add_inspection_test(errors Errors)
add_inspection_test(callers Callers)

# A sanitizer's runtime needs /proc and ptrace as they usually are.
if(NOT ANYPSM_SANITIZE)
  add_inspection_test(strangers Strangers)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    add_inspection_test(model Model env TEST_MODEL=$<TARGET_FILE:psm2-model>)
  endif()
  find_package(MPI QUIET COMPONENTS C)
  if(MPI_C_FOUND)
    add_executable(tools-mpi-subject mpi_subject.c)
    target_link_libraries(tools-mpi-subject PRIVATE MPI::MPI_C)
    add_inspection_test(mpi.two_hosts Mpi ${PROJECT_SOURCE_DIR}/tests/support/two-hosts
      env TEST_MPI_SUBJECT=$<TARGET_FILE:tools-mpi-subject>)
  endif()
endif()
