set(test ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_dissector.py)
add_test(NAME wireshark.opcodes COMMAND ${test} Opcodes)
add_test(NAME wireshark.traffic COMMAND ${PROJECT_SOURCE_DIR}/tests/support/loopback-only
  ${test} Traffic)
set_tests_properties(wireshark.opcodes wireshark.traffic PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300
  ENVIRONMENT TEST_PINGPONG=$<TARGET_FILE:pingpong>)
