if(ANYPSM_SANITIZE) # A sanitized library loads only into a program that is sanitized itself.
  return()
endif()

set(own_host ${PROJECT_SOURCE_DIR}/tests/support/loopback-only)
set(paths TEST_PSM2_RUN=$<TARGET_FILE:psm2-run> TEST_PSM2_INFO=$<TARGET_FILE:psm2-info>
  PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/support)

find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
  add_executable(networks-talk talk.c)
  target_link_libraries(networks-talk PRIVATE MPI::MPI_C)
  list(APPEND paths TEST_TALK=$<TARGET_FILE:networks-talk>)
endif()
if(TARGET anypsm-fi)
  list(APPEND paths TEST_PROVIDER=$<TARGET_FILE:anypsm-fi>)
endif()

# add_network_test(NAME SCRIPT [CLASS[.TEST]]...)
function(add_network_test name script)
  add_test(NAME networks.${name} COMMAND ${own_host}
    ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  set_tests_properties(networks.${name} PROPERTIES
    ENVIRONMENT "${paths}" SKIP_RETURN_CODE 77 TIMEOUT 900)
endfunction()

# Each class is a long test.
function(add_network_classes script)
  foreach(class ${ARGN})
    add_network_test(${class} ${script} ${class})
    set_tests_properties(networks.${class} PROPERTIES LABELS long)
  endforeach()
endfunction()

add_network_test(some_layouts test_layouts.py
  HeadNode.test_every_default_route_leads_outside Ipv6.test_one_prefix)
add_network_test(some_faults test_faults.py
  Choice.test_a_confined_endpoint_is_on_no_other_address Failover.test_the_links_take_turns)
add_network_classes(test_layouts.py HeadNode LinkLocal Management Nat Routed Ipv6)
add_network_classes(test_faults.py Choice Failover Narrowing)

add_executable(networks-crowd crowd.c)
target_link_libraries(networks-crowd PRIVATE psm2)
add_test(NAME networks.crowd COMMAND ${own_host} $<TARGET_FILE:networks-crowd>)
set_tests_properties(networks.crowd PROPERTIES LABELS long SKIP_RETURN_CODE 77 TIMEOUT 300
  ENVIRONMENT "PSM2_DEVICES=self,hfi;PSM2_HAL=udp;PSM2_UDP_IFACE=lo")
