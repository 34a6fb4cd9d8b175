# Open MPI on the modelled adapter. Every run must break no rule, and give the expected counters.

# add_model_jobs(VARIANT [QUICK] [RANKS N] [MODEL OPTION-OR-CHECK...] [SET VAR=VALUE...])
function(add_model_jobs variant)
  cmake_parse_arguments(PARSE_ARGV 1 test "QUICK" "RANKS" "MODEL;SET")
  if(NOT test_QUICK)
    set(long LONG)
  endif()
  if(NOT test_RANKS)
    set(test_RANKS 2)
  endif()
  foreach(workload netpipe hpcc)
    add_mpi_test(${workload}.model${variant} ${long}
      WRAPPER ${PROJECT_SOURCE_DIR}/tests/support/loopback-only
        ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/gen1/on-model
        $<TARGET_FILE:psm2-model> pio_packets>0 ${test_MODEL} -- env PSM2_DEVICES=self,hfi ${test_SET}
      JOB ${workload} --select psm2 --ranks ${test_RANKS})
  endforeach()
endfunction()

set(all_paths MODEL sdma_packets>0 tid_packets>0)

add_model_jobs("" QUICK ${all_paths})

add_model_jobs(.tail ${all_paths} --dma-rtail --header-size 64 --tid-unmap --sdma-ahg
  --tid-pages 512)
add_model_jobs(.plain MODEL sdma_packets>0 --no-hdrsupp --no-multi-packet --no-pkey-check
  --no-static-rate)
add_model_jobs(.small ${all_paths} --credits 101 --tids 64 --tid-pages 1 --no-extended-psn
  --mtu 4096 --lmc 2)
add_model_jobs(.pio_only MODEL sdma_packets=0 SET PSM2_SDMA=0)
add_model_jobs(.sdma_always ${all_paths} SET PSM2_SDMA=2)
add_model_jobs(.no_tids MODEL sdma_packets>0 tid_packets=0 SET PSM2_TID=0)
add_model_jobs(.shared RANKS 8 ${all_paths} --procs-per-node 64 --contexts 1 shared_contexts=1)
add_model_jobs(.second_unit ${all_paths} --units 2 --unit-hidden 0 --renamed)
add_model_jobs(.rails ${all_paths} --units 2 --separate-rails contexts=4 SET PSM2_MULTIRAIL=1)

# Each rank opens two endpoints, though the adapter has only one context for each rank.
if(TARGET anypsm-fi)
  add_mpi_test(provider.model LONG
    WRAPPER ${PROJECT_SOURCE_DIR}/tests/support/loopback-only
      ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/gen1/on-model $<TARGET_FILE:psm2-model>
      --procs-per-node 64 --contexts 4 shared_contexts=4 -- env PSM2_DEVICES=self,hfi
    JOB exercise --thread-multiple --ranks 4)
endif()
