# The traffic and its checking are the benchmark's; only the meeting of the two sides differs.
set(bench ${PROJECT_SOURCE_DIR}/bench)
add_executable(psm2-perf main.c meeting.c ${bench}/backend_psm2.c ${bench}/patterns.c
  ${PROJECT_SOURCE_DIR}/examples/meet.c)
target_include_directories(psm2-perf PRIVATE ${bench} ${PROJECT_SOURCE_DIR}/examples)
target_compile_definitions(psm2-perf PRIVATE VERSION=ANYPSM_VERSION)
use_version(psm2-perf main.c)
target_link_libraries(psm2-perf PRIVATE psm2 Threads::Threads ${CMAKE_DL_LIBS})
install(TARGETS psm2-perf)
