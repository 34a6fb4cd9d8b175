add_executable(situations ../api/harness/memory_host.c support.c
  start.c killed.c stopped.c networks.c incast.c churn.c containers.c guest.c life_cycle.c load.c
  hosts.c firewalls.c lost_peers.c floods.c leaving.c cores.c threads.c strangers.c bad_input.c)
target_link_libraries(situations PRIVATE api-harness)
string(COMPARE NOTEQUAL "${ANYPSM_SANITIZE}" "" sanitized)
target_compile_definitions(situations PRIVATE SANITIZED=${sanitized})

add_executable(unload unload.c)
target_include_directories(unload PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(unload PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(unload psm2)

set(shm PSM2_DEVICES=self,shm,hfi PSM2_HAL=udp PSM2_UDP_IFACE=lo)
set(udp PSM2_DEVICES=self,hfi PSM2_HAL=udp PSM2_UDP_IFACE=lo)

# A case whose name starts with a transport's is for that transport alone. The cases are dealt out
# to several tests, which run side by side.
function(add_situations transport other shards)
  set(name situations-${transport})
  set(common ENVIRONMENT ${${transport}} TARGET situations ARGS --skip ${other}_*)
  foreach(shard RANGE 1 ${shards})
    add_api_test(${name}-${shard} ${common} --shard ${shard}/${shards})
    add_api_test(${name}-long-${shard} ${common} --shard ${shard}/${shards} --long --deadline 600
      LABELS long)
  endforeach()
  add_api_test(${name}-unload ENVIRONMENT ${${transport}} TARGET unload ARGS $<TARGET_FILE:psm2>)
endfunction()

add_situations(shm udp 2)
add_situations(udp shm 3)

# All that a build with ThreadSanitizer needs to run.
if(ANYPSM_SANITIZE STREQUAL "thread")
  add_api_test(threads-api-self ENVIRONMENT PSM2_DEVICES=self ARGS --self thread_*)
  foreach(transport shm udp)
    add_api_test(threads-api-${transport} ENVIRONMENT ${${transport}} ARGS thread_* am_runs_*)
    add_api_test(threads-situations-${transport} ENVIRONMENT ${${transport}} TARGET situations
      ARGS thread_*)
  endforeach()
endif()

set(two_hosts ${PROJECT_SOURCE_DIR}/tests/support/two-hosts)
set(netpipe JOB netpipe --select psm2 --two-hosts)
add_mpi_test(netpipe.two_hosts.heavy_loss LONG WRAPPER ${two_hosts} --loss 10 --loss-udp ${netpipe})
add_mpi_test(netpipe.two_hosts.partition LONG
  WRAPPER ${two_hosts} ${CMAKE_CURRENT_SOURCE_DIR}/partition ${netpipe})
