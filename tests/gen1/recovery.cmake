# Recoveries that meet more faults, and the stores to the PIO ring.

set(sharers SET PSM2_RANKS_PER_CONTEXT=8 MODEL)

add_device_test(second-freeze CASES second__*)
add_device_test(shared-second-freeze CASES second__* resetter__* ${sharers} --tail-hides-sequence)
add_device_test(slow-freeze CASES slow__* MODEL --freeze-time 200)
add_device_test(shared-slow-freeze CASES slow__*halted* ${sharers} --freeze-time 200)
add_device_test(busy-after-ecomm CASES slow__*sdma* MODEL --freeze-time 200 --busy-after-ecomm)
add_device_test(passing-errors CASES passing__* sequence__* SET EXPECT=sequence)
add_device_test(lasting-errors CASES lasting__* renamed__*)
add_device_test(hidden-sequence CASES sequence__* MODEL --tail-hides-sequence SET EXPECT=tail)
add_device_test(stores CASES stores__* MODEL --credits 32)
add_device_test(shared-stores CASES stores__* writer__* ${sharers} --credits 32)

add_device_test(halted-second-freeze CASES halted__*)
add_device_test(shared-halted-second-freeze CASES halted__* ${sharers})
set_tests_properties(gen1-halted-second-freeze gen1-shared-halted-second-freeze
  PROPERTIES LABELS long)

set(struck --strike-recovery 2 --link-outage 10 struck_acks>0 struck_resets>0)
foreach(seed RANGE 1 2)
  add_device_test(struck-${seed} CASES struck__* MODEL ${struck} --seed ${seed})
  add_device_test(shared-struck-${seed} CASES struck__* ${sharers} ${struck} --seed ${seed}
    --tail-hides-sequence)
  set_tests_properties(gen1-struck-${seed} gen1-shared-struck-${seed} PROPERTIES LABELS long)
endforeach()
