if(NOT TARGET anypsm-fi)
  add_test(NAME provider COMMAND sh -c
    "echo 'skipped: needs libfabric at build time (Debian package libfabric-dev)'; exit 77")
  set_tests_properties(provider PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

add_executable(provider-suite addresses.c arguments.c arithmetic.c atomics.c child.c counters.c
  deaths.c floods.c gpu.c huge.c leaving.c levels.c main.c messages.c multi_receive.c naming.c
  negotiation.c probes.c queues.c rig.c rma.c threads.c)
target_compile_options(provider-suite PRIVATE -Wno-deprecated-declarations) # for libfabric 2
target_link_libraries(provider-suite PRIVATE PkgConfig::FABRIC PkgConfig::CMOCKA cuda-declared
  Threads::Threads ${CMAKE_DL_LIBS} m)
add_dependencies(provider-suite anypsm-fi)

# Debian's libfabric links a library that takes over the signals of faults unless told not to.
set(provider FI_PROVIDER_PATH=$<TARGET_FILE_DIR:anypsm-fi> IPATH_NO_BACKTRACE=1)

# add_provider_test(NAME [LONG] [SET VAR=VALUE...] [WRAPPER COMMAND...] GROUPS ARGUMENT...)
function(add_provider_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "LONG" "" "SET;WRAPPER;GROUPS")
  if(test_LONG)
    set(label long)
  endif()
  add_api_test(${name} TARGET provider-suite ENVIRONMENT ${provider} FI_PROVIDER=anypsm ${test_SET}
    WRAPPER ${test_WRAPPER} ARGS ${test_GROUPS} LABELS ${label})
endfunction()

set(shm PSM2_DEVICES=self,shm)
set(udp PSM2_DEVICES=self,hfi PSM2_HAL=udp PSM2_UDP_IFACE=lo)
set(data messages probes multi_receive rma atomics counters)
set(pairs ${data} queues addresses levels floods leaving threads)
set(isolated ${PROJECT_SOURCE_DIR}/tests/support/loopback-only)
set(with_driver ${PROJECT_SOURCE_DIR}/tests/cuda/with-driver $<TARGET_FILE:cuda-probe>
  $<TARGET_FILE_DIR:cuda-standin>)

add_provider_test(provider-self SET PSM2_DEVICES=self GROUPS --self ${data})
add_provider_test(provider-shm SET ${shm} GROUPS ${pairs} deaths negotiation arguments naming)
add_provider_test(provider-udp SET ${udp} GROUPS ${pairs})
# Elsewhere, another test might be given the port of a dead peer.
add_provider_test(provider-udp-deaths SET ${udp} WRAPPER ${isolated} GROUPS deaths)
add_provider_test(provider-udp-loss SET ${udp} PSM2_FAULT_RECVLOST=50 GROUPS ${data} levels leaving)
add_provider_test(provider-udp-sealed SET ${udp}
  WRAPPER ${PROJECT_SOURCE_DIR}/tests/support/with-key GROUPS ${data} levels)
add_provider_test(provider-unnamed SET FI_PROVIDER=^psm,psm2,psm3,verbs WRAPPER ${isolated}
  GROUPS naming)

foreach(transport shm udp)
  add_provider_test(provider-gpu-${transport} SET ${${transport}} WRAPPER ${with_driver} GROUPS gpu)
  add_provider_test(provider-huge-${transport} LONG SET ${${transport}} GROUPS huge)
  if(ANYPSM_SANITIZE STREQUAL "thread")
    add_provider_test(threads-provider-${transport} SET ${${transport}} GROUPS threads)
  elseif(NOT ANYPSM_SANITIZE) # A sanitized provider cannot go into these.
    add_test(NAME provider-utilities-${transport} COMMAND ${isolated}
      ${CMAKE_CURRENT_SOURCE_DIR}/utilities)
    set_tests_properties(provider-utilities-${transport} PROPERTIES
      ENVIRONMENT "${provider};${${transport}}" SKIP_RETURN_CODE 77 TIMEOUT 600)
  endif()
endforeach()

# Omni-Path shows a peer's death by silence alone, so those cases run with short timeouts.
if(TARGET gen1-test)
  set(model SET PSM2_DEVICES=self,hfi PSM2_HAL=gen1 WRAPPER ${Python3_EXECUTABLE}
    ${PROJECT_SOURCE_DIR}/tests/gen1/on-model $<TARGET_FILE:psm2-model> pio_packets>0 --)
  add_provider_test(provider-gen1 ${model} GROUPS ${data} levels)
  add_provider_test(provider-gen1-rest LONG ${model} GROUPS queues addresses floods leaving threads)
  add_provider_test(provider-gen1-deaths LONG ${model} GROUPS deaths
    SET PSM2_PEER_TIMEOUT=3 PSM2_CONNECT_TIMEOUT=3)
endif()
