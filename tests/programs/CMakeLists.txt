# Seeded random programs on the public API. The assertions and buffers are the API suite's.
set(harness ${CMAKE_CURRENT_SOURCE_DIR}/../api/harness)
add_executable(programs batches.c exchange.c job.c main.c model.c pairs.c plan.c print.c rank.c
  requests.c ${harness}/buffer.c ${harness}/check.c ${harness}/memory_host.c)
target_include_directories(programs PRIVATE ${harness})
target_link_libraries(programs PRIVATE psm2)

add_test(NAME programs-shm COMMAND programs 0 80)
add_test(NAME programs-udp COMMAND programs --udp 0 50)
add_test(NAME programs-shm-long COMMAND programs 1000 600)
add_test(NAME programs-udp-long COMMAND programs --udp 1000 400)
set_tests_properties(programs-shm programs-udp programs-shm-long programs-udp-long
  PROPERTIES TIMEOUT 1800)
set_tests_properties(programs-shm-long programs-udp-long PROPERTIES LABELS long)
