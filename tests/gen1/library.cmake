# The whole library on the modelled adapter.

set(adapter PSM2_DEVICES=self,hfi PSM2_HAL=gen1)

# add_library_test(NAME [CASES OPTION...] [MODEL OPTION-OR-CHECK...] [SET VAR=VALUE...] [QUICK])
function(add_library_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "QUICK" "" "CASES;MODEL;SET")
  if(NOT test_QUICK)
    set(label long)
  endif()
  add_api_test(api-gen1${name} ENVIRONMENT ${adapter} ${test_SET} ARGS ${test_CASES}
    WRAPPER ${on_model} pio_packets>0 ${test_MODEL} -- LABELS ${label})
endfunction()

# Omni-Path shows a peer's death by silence alone, so those cases run with a short timeout.
set(most CASES --skip peer_dies_*)
set(data CASES size_* truncate_* match_order_* traffic_many_rendezvous_* traffic_all_to_all
  traffic_many_to_one traffic_random_mix am_requests_of_every_size close_delivers_*)
set(dma MODEL sdma_packets>0)

add_library_test("" QUICK ${most} ${dma} tid_packets>0 suppressed_headers>0)
add_library_test(-deaths CASES peer_dies_* SET PSM2_PEER_TIMEOUT=3)
add_library_test(-pio-only ${most} SET PSM2_SDMA=0 MODEL sdma_packets=0)
add_library_test(-sdma-always ${most} ${dma} SET PSM2_SDMA=2)
add_library_test(-shared ${most} ${dma} --procs-per-node 64 shared_contexts>0
  SET PSM2_RANKS_PER_CONTEXT=8)
add_library_test(-rails ${most} ${dma} --units 2 --separate-rails SET PSM2_MULTIRAIL=1)

add_library_test(-no-tids ${most} ${dma} tid_packets=0 SET PSM2_TID=0)
add_library_test(-tid-cache ${most} ${dma} stale_tid_packets=0 SET PSM2_TID_CACHE=1)
add_library_test(-tail ${most} ${dma} --dma-rtail --header-size 64 --tid-unmap --sdma-ahg)
add_library_test(-plain ${most} ${dma} --no-hdrsupp --no-extended-psn --no-multi-packet
  --no-pkey-check --no-static-rate)
add_library_test(-small ${most} ${dma} --credits 101 --credit-threshold 70 --header-count 64
  --eager-count 8 --eager-size 16384 --sdma-ring 16 --tids 64 --tid-pages 1 --mtu 4096)
add_library_test(-no-sdma ${most} MODEL --no-sdma)
add_library_test(-paths ${most} ${dma} --lmc 2 --renamed --tid-pages 512)
add_library_test(-pinning ${most} ${dma} --memlock 8388608 --unpinnable 7 refused_pins>0)
add_library_test(-old-driver ${most} ${dma} --driver linux-5.4 --driver-minor 1 --tids 64)
add_library_test(-halts ${data} ${dma} --halt 50 resets>0)
add_library_test(-freezes ${data} ${dma} --freeze 100 --busy-after-ecomm resets>0)
add_library_test(-link-drops ${data} ${dma} --link-drop 300 --link-outage 30 resets>0)
add_library_test(-shared-faults ${data} ${dma} --procs-per-node 64 --halt 70 --freeze 170 resets>0
  SET PSM2_RANKS_PER_CONTEXT=8)
add_library_test(-congestion ${data} ${dma} --fecn 7 --loss 50 flow_sequence_errors>0)
add_library_test(-damage ${data} ${dma} --damage 50 --duplicate 20 --damage-advances-flow
  --procs-per-node 64 tid_packets>0 SET PSM2_RANKS_PER_CONTEXT=8)
add_library_test(-checksum ${data} MODEL sdma_packets=0 SET PSM2_CHECKSUM=1)
set(sealed WRAPPER ${PROJECT_SOURCE_DIR}/tests/support/with-key
  ${on_model} pio_packets>0 sdma_packets=0 tid_packets=0)
add_api_test(api-gen1-sealed ENVIRONMENT ${adapter} ARGS size_* ${sealed} --)
add_api_test(api-gen1-sealed-rails ENVIRONMENT ${adapter} PSM2_MULTIRAIL=1 ARGS --skip peer_dies_*
  ${sealed} --units 2 --separate-rails --no-extended-psn -- LABELS long)
add_api_test(api-gen1-sealed-faults ENVIRONMENT ${adapter} PSM2_RANKS_PER_CONTEXT=8 ARGS --data
  WRAPPER ${PROJECT_SOURCE_DIR}/tests/support/with-key ${on_model} tid_packets=0 --procs-per-node 64
  --damage 50 --duplicate 20 --fecn 7 --halt 70 -- LABELS long)
add_library_test(-fault-points ${data} ${dma} flow_sequence_errors>0 SET PSM2_FAULT_RECVLOST=200
  PSM2_FAULT_PIOSEND=200 PSM2_FAULT_PIOBUSY=20 PSM2_FAULT_DMASEND=200 PSM2_FAULT_DMABUSY=20)
foreach(seed RANGE 1 20)
  add_library_test(-chaos-${seed} ${most} ${dma} --chaos --seed ${seed} tid_packets>0 fault_*>0)
endforeach()

add_test(NAME gen1-check-adapter
  COMMAND ${on_model} sdma_packets>0 shared_contexts=1 --procs-per-node 64 --
    ${CMAKE_CURRENT_SOURCE_DIR}/check-adapter $<TARGET_FILE:pingpong> --iterations 2)
set_tests_properties(gen1-check-adapter PROPERTIES TIMEOUT 900)
