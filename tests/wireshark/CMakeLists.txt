function(add_dissector_test name class)
  add_test(NAME wireshark.${name}
    COMMAND ${ARGN} ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_dissector.py ${class})
  set_tests_properties(wireshark.${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300
    ENVIRONMENT "TEST_PINGPONG=$<TARGET_FILE:pingpong>;TEST_MODEL=$<TARGET_FILE:psm2-model>")
endfunction()

add_dissector_test(opcodes Opcodes)
add_dissector_test(fields Fields)
add_dissector_test(traffic Traffic ${PROJECT_SOURCE_DIR}/tests/support/loopback-only)
add_dissector_test(sealed Sealed ${PROJECT_SOURCE_DIR}/tests/support/loopback-only)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT ANYPSM_SANITIZE)
  add_dissector_test(regions Regions)
endif()
