find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
  add_executable(mpi-exercise exercise.c)
  add_library(mpi-pairs MODULE pairs.c)
  add_library(mpi-in-order MODULE in_order.c)
  add_executable(mpi-persistent persistent.c)
  add_library(mpi-persistent-module MODULE persistent.c)
  add_executable(mpi-meet meet.c)
  add_executable(mpi-interlude interlude.c)
  add_library(mpi-profiler MODULE profiler.c)
  foreach(target mpi-meet mpi-interlude mpi-profiler mpi-exercise mpi-pairs mpi-in-order
      mpi-persistent mpi-persistent-module)
    target_link_libraries(${target} PRIVATE MPI::MPI_C)
  endforeach()
  set_target_properties(mpi-pairs mpi-in-order mpi-profiler mpi-persistent-module PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()

# add_mpi_test(NAME [LONG] [WRAPPER command...] JOB arguments-of-job.py...)
# The wrapper must give the job a network of its own, and is loopback-only by default. Other
# directories may call it too.
function(add_mpi_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "LONG" "" "JOB;WRAPPER")
  if(NOT test_WRAPPER)
    set(test_WRAPPER ${PROJECT_SOURCE_DIR}/tests/support/loopback-only)
  endif()
  # A sanitized library loads only into a program that is sanitized itself.
  if(ANYPSM_SANITIZE AND NOT "${test_JOB}" MATCHES "^exercise;.*--form;inner")
    return()
  endif()
  if(TARGET mpi-exercise)
    list(APPEND test_JOB --program $<TARGET_FILE:mpi-exercise> --pairs $<TARGET_FILE:mpi-pairs>
      --in-order $<TARGET_FILE:mpi-in-order> --persistent $<TARGET_FILE:mpi-persistent>
      --module $<TARGET_FILE:mpi-persistent-module>)
  endif()
  if(TARGET anypsm-fi)
    list(APPEND test_JOB --provider $<TARGET_FILE:anypsm-fi>)
  endif()
  if(test_LONG)
    set(long LONG)
  endif()
  add_client_test(mpi.${name} ${long} WRAPPER ${test_WRAPPER}
    SCRIPT ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/job.py ${test_JOB})
endfunction()

set(two_hosts ${PROJECT_SOURCE_DIR}/tests/support/two-hosts)

add_mpi_test(netpipe.one_host JOB netpipe --select psm2 --ranks 4)
add_mpi_test(hpcc.one_host JOB hpcc --select psm2 --ranks 4)
foreach(workload netpipe hpcc)
  add_mpi_test(${workload}.two_hosts WRAPPER ${two_hosts} JOB ${workload} --select psm2 --two-hosts)
  add_mpi_test(${workload}.two_hosts.loss LONG WRAPPER ${two_hosts} --loss 2 --loss-udp
    JOB ${workload} --select psm2 --two-hosts)
endforeach()

foreach(form outer inner)
  add_mpi_test(unasked.${form}.one_host JOB exercise --form ${form} --ranks 3)
  add_mpi_test(unasked.${form}.two_hosts WRAPPER ${two_hosts}
    JOB exercise --form ${form} --ranks 4 --two-hosts)
  add_mpi_test(persistent.${form}.one_host JOB persistent --form ${form} --ranks 3)
  add_mpi_test(persistent.${form}.two_hosts WRAPPER ${two_hosts}
    JOB persistent --form ${form} --ranks 4 --two-hosts)
endforeach()
add_mpi_test(persistent.dlopen JOB persistent-dlopen --select psm2)
add_mpi_test(unasked.one_rank JOB exercise --ranks 1)
add_mpi_test(unasked.no_mpirun JOB exercise --ranks 1 --form alone)
add_mpi_test(unasked.thread_multiple JOB exercise --thread-multiple)
if(TARGET anypsm-fi)
  add_mpi_test(provider.windows WRAPPER ${two_hosts}
    JOB exercise --form inner --thread-multiple --two-hosts)
  add_mpi_test(provider.messages WRAPPER ${two_hosts}
    JOB exercise --form inner --select provider --ranks 4 --two-hosts)
endif()
add_mpi_test(named.one_host JOB exercise --form inner --select psm2)
add_mpi_test(ob1.two_hosts WRAPPER ${two_hosts} JOB exercise --select ob1 --two-hosts)
add_mpi_test(installed.two_hosts WRAPPER ${two_hosts}
  JOB exercise --ranks 4 --two-hosts --install ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR})

# add_launch_test(NAME SCRIPT [CLASS]...) runs tests that are built on launch.py.
function(add_launch_test name script)
  add_test(NAME mpi.${name} COMMAND ${two_hosts}
    ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  set(paths TEST_PSM2_RUN=$<TARGET_FILE:psm2-run> TEST_LIBRARY=$<TARGET_FILE:psm2>
    PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/support)
  if(TARGET mpi-meet)
    list(APPEND paths TEST_MEET=$<TARGET_FILE:mpi-meet> TEST_PROFILER=$<TARGET_FILE:mpi-profiler>
      TEST_EXERCISE=$<TARGET_FILE:mpi-exercise> TEST_INTERLUDE=$<TARGET_FILE:mpi-interlude>)
  endif()
  if(TARGET anypsm-fi)
    list(APPEND paths TEST_PROVIDER=$<TARGET_FILE:anypsm-fi>)
  endif()
  set_tests_properties(mpi.${name} PROPERTIES
    ENVIRONMENT "${paths}" SKIP_RETURN_CODE 77 TIMEOUT 300)
endfunction()

if(NOT ANYPSM_SANITIZE)
  add_launch_test(dynamic test_dynamic.py)
  add_launch_test(failures test_failures.py)
  add_launch_test(settings test_settings.py OpenMpi)
  add_launch_test(settings.openmpi5 test_settings.py OpenMpi5)
  add_launch_test(settings.intel_mpi test_settings.py IntelMpi)
  add_launch_test(unused test_unused.py OpenMpi)
  add_launch_test(unused.mpich test_unused.py Mpich)
  add_launch_test(unused.openmpi5 test_unused.py OpenMpi5)
  add_launch_test(unused.intel_mpi test_unused.py IntelMpi)
  add_launch_test(slurm test_slurm.py)
  add_launch_test(bubblewrap test_bubblewrap.py)
  set_tests_properties(mpi.slurm mpi.bubblewrap PROPERTIES LABELS long)

  add_launch_test(provider.plain_programs test_provider.py PlainPrograms)
  add_launch_test(provider.openmpi test_provider.py OpenMpi -k in_front -k choice -k silent)
  foreach(test openmpi.all:OpenMpi openmpi5:OpenMpi5 mpich:Mpich mvapich:Mvapich intel_mpi:IntelMpi
      imb:Benchmarks huge.mpich:HugeOnMpich huge.intel_mpi:HugeOnIntelMpi)
    string(REPLACE : ";" test ${test})
    list(POP_FRONT test name class)
    add_launch_test(provider.${name} test_provider.py ${class})
    set_tests_properties(mpi.provider.${name} PROPERTIES LABELS long TIMEOUT 900)
  endforeach()
  set_tests_properties(mpi.provider.huge.mpich mpi.provider.huge.intel_mpi PROPERTIES
    RESOURCE_LOCK memory)
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  include(on_model.cmake)
endif()
