# One of two rails fails under traffic.

add_executable(gen1-rail-traffic rail_traffic.c)
target_link_libraries(gen1-rail-traffic PRIVATE psm2)

# add_failover_test(NAME RAIL EVENTS EVENT... [SET VAR=VALUE...] [QUICK])
function(add_failover_test name rail)
  cmake_parse_arguments(PARSE_ARGV 2 test "QUICK" "" "EVENTS;SET")
  set(name gen1-rail-${rail}-${name})
  add_test(NAME ${name} COMMAND ${on_model} --units 2 --separate-rails --
    ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_failover.py
    $<TARGET_FILE:psm2-model> $<TARGET_FILE:gen1-rail-traffic> ${rail} ${test_EVENTS})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300
    ENVIRONMENT "${adapter};PSM2_MULTIRAIL=1;PSM2_MULTIRAIL_MAP=0:1,1:1;${test_SET}")
  if(NOT test_QUICK)
    set_tests_properties(${name} PROPERTIES LABELS long)
  endif()
endfunction()

foreach(rail 0 1)
  add_failover_test(returns ${rail} QUICK EVENTS link-down link-up link-down)
  add_failover_test(dies ${rail} EVENTS fatal)
  add_failover_test(no-tids ${rail} EVENTS link-down link-up link-down SET PSM2_TID=0)
  add_failover_test(pio-only ${rail} EVENTS link-down link-up link-down SET PSM2_SDMA=0)
  add_failover_test(sdma-always ${rail} EVENTS link-down link-up link-down SET PSM2_SDMA=2)
endforeach()
