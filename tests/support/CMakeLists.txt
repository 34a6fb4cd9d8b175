# It is loaded into other people's programs.
add_library(test-tally MODULE tally.c)
target_include_directories(test-tally PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(test-tally PRIVATE -fno-sanitize=all)
target_link_options(test-tally PRIVATE -fno-sanitize=all)
target_link_libraries(test-tally PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(test-tally PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# add_client_test(NAME [LONG] [WRAPPER command...] SCRIPT script arguments...)
# Registers a script that runs a real client, and judges it with evidence.py.
function(add_client_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "LONG" "" "WRAPPER;SCRIPT")
  add_test(NAME ${name} COMMAND ${test_WRAPPER}
    env PYTHONPATH=${CMAKE_CURRENT_FUNCTION_LIST_DIR} ${Python3_EXECUTABLE} -B ${test_SCRIPT}
    --psm2-run $<TARGET_FILE:psm2-run> --library $<TARGET_FILE:psm2>
    --tally $<TARGET_FILE:test-tally>)
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
  if(ANYPSM_SANITIZE) # The clients leak.
    set_tests_properties(${name} PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
  endif()
  if(test_LONG)
    set_tests_properties(${name} PROPERTIES LABELS long)
  endif()
endfunction()
