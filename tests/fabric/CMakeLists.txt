find_library(SYSTEM_FABRIC libfabric.so.1)
if(FABRIC_FOUND)
  add_executable(fabric-exercise exercise.c rig.c)
  target_link_libraries(fabric-exercise PRIVATE PkgConfig::FABRIC)
  set(program --program $<TARGET_FILE:fabric-exercise>)
endif()

set(isolated WRAPPER ${PROJECT_SOURCE_DIR}/tests/support/loopback-only)
set(pair ${isolated} SCRIPT ${CMAKE_CURRENT_SOURCE_DIR}/pair.py ${program})
set(intel_mpi ${isolated} SCRIPT ${CMAKE_CURRENT_SOURCE_DIR}/intel_mpi.py
  --system-libfabric ${SYSTEM_FABRIC})

add_client_test(fabric.sealed WRAPPER ${PROJECT_SOURCE_DIR}/tests/support/with-key
  ${PROJECT_SOURCE_DIR}/tests/support/loopback-only
  SCRIPT ${CMAKE_CURRENT_SOURCE_DIR}/pair.py ${program} --over udp exercise)

foreach(over shm udp)
  add_client_test(fabric.manual.${over} ${pair} --over ${over} exercise)
  add_client_test(fabric.auto.${over} ${pair} --over ${over} exercise auto)
  add_client_test(fabric.scalable.${over} ${pair} --over ${over} exercise scalable)

  add_mpi_test(ofi.netpipe.${over} JOB netpipe --select ofi --over ${over})
  add_mpi_test(ofi.one_sided.${over} JOB exercise --form inner --select ofi+ofi --over ${over})
  add_mpi_test(ofi.two_clients.${over} JOB exercise --form inner --select psm2+ofi --over ${over})

  if(NOT ANYPSM_SANITIZE) # A sanitized library cannot go into these.
    add_client_test(fabric.pingpong.${over} ${pair} --over ${over} pingpong)
    foreach(libfabric system own)
      add_client_test(intel_mpi.${libfabric}_libfabric.${over}
        ${intel_mpi} --over ${over} ${libfabric})
    endforeach()
  endif()
endforeach()
