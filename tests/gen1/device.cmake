# The device through its operations.

function(add_refusal name message)
  add_device_test(refuses-${name} CASES open__is_refused ${ARGN} SET "EXPECT=${message}")
endfunction()

add_refusal(unit "no /dev/hfi1_3" SET HFI_UNIT=3)
add_refusal(port-down "check the cable" MODEL --unit-down 0)
add_refusal(port-in-init "fabric manager" MODEL --unit-init 0)
add_refusal(full PSM2_RANKS_PER_CONTEXT MODEL --unit-full 0)
add_refusal(permission "udev rule" MODEL --no-permission)
add_refusal(later-chip "revision 8" MODEL --chip 8)
add_refusal(partition PSM2_PKEY SET PSM2_PKEY=0x8123)
add_refusal(service-level HFI_SL SET HFI_SL=30)
add_refusal(ranks "17 local ranks" MODEL --contexts 2 SET OMPI_COMM_WORLD_LOCAL_SIZE=17)
add_refusal(rail-map "0:1,1:1" SET PSM2_MULTIRAIL=1 PSM2_MULTIRAIL_MAP=0:2)
add_refusal(linux-6.16 "mapping type 5" MODEL --driver linux-6.16)
add_refusal(iommu iommu=pt MODEL --driver linux-6.3-iommu)

function(add_pick name rails)
  add_device_test(picks-${name} CASES open__picks MODEL --units 3 ${ARGN} SET EXPECT=${rails})
endfunction()

add_pick(working hfi1_2 --unit-down 0 --unit-full 1)
add_pick(renamed hfi1_1 --renamed --unit-down 0 --unit-down 2)
add_pick(nearest hfi1_1 --numa-nodes 1000,0,1000 --unit-down 2)
add_pick(unit hfi1_2 SET HFI_UNIT=2)
add_pick(partition hfi1_0 --pkey 0x8123 SET PSM2_PKEY=0x8123 HFI_SL=3 HFI_UNIT=0)
add_pick(rails hfi1_0,hfi1_2 --unit-down 1 --separate-rails SET PSM2_MULTIRAIL=1)
add_pick(mapped-rails hfi1_2,hfi1_0 SET PSM2_MULTIRAIL=1 PSM2_MULTIRAIL_MAP=2:1,0:1)
add_device_test(contexts CASES open__takes* MODEL --renamed)
add_device_test(hints CASES open__shares* MODEL --units 2 --contexts 2 shared_contexts=4)

set(traffic CASES traffic__* placing__*)
set(all_paths pio_packets>0 sdma_packets>0 tid_packets>0)
add_device_test(default ${traffic} block_copy__* region__* recovery__* credits__* events__*
  MODEL ${all_paths} suppressed_headers>0)
add_device_test(pio-only ${traffic} region__* SET PSM2_SDMA=0 MODEL sdma_packets=0 tid_packets>0)
add_device_test(no-sdma ${traffic} MODEL --no-sdma --credits 16 --credit-threshold 100)
add_device_test(tail ${traffic} recovery__* MODEL --dma-rtail --header-size 64 ${all_paths})
add_device_test(thirteens ${traffic} recovery__* MODEL --header-count 416 ${all_paths})
add_device_test(small ${traffic} MODEL --credits 101 --credit-threshold 90 --mtu 2048 --tids 64
  --tid-pages 1 --sdma-ring 4 --no-multi-packet --no-extended-psn --no-pkey-check ${all_paths})
add_device_test(long-tids CASES placing__* region__*
  MODEL --tid-pages 32 --sdma-ahg --tid-unmap SET PSM2_TID_CACHE=1)
add_device_test(all-headers CASES placing__* SET PSM2_HDRSUPP=0 MODEL suppressed_headers=0)
add_device_test(unpinnable CASES traffic__bulk* MODEL --unpinnable 3 refused_pins>0)
add_device_test(minor-1 CASES traffic__bulk* placing__* MODEL --driver-minor 1)
add_device_test(no-system-call CASES frugal__*)
add_device_test(paths CASES paths__* MODEL --lmc 2)
foreach(driver linux-5.4 linux-5.15 linux-6.5 vendor-10.11-selinux vendor-2024 vendor-gpu)
  add_device_test(${driver} CASES traffic__bulk* placing__* region__* scarce__*
    MODEL --driver ${driver} --tids 64 --tid-pages 2 leaked_pages=0 SET PSM2_TID_CACHE=1)
endforeach()

add_device_test(no-cache CASES region__buffer* MODEL tid_updates=12 stale_tid_packets=0)
add_device_test(cache CASES region__buffer* cache__* SET PSM2_TID_CACHE=1
  MODEL tid_updates=5 tid_invalidations>0 stale_tid_packets=0)
add_device_test(lock-limit CASES scarce__* placing__* MODEL --memlock 8388608)
add_device_test(congested CASES congested__* MODEL --fecn 1)
add_device_test(no-flows CASES unchecked__* MODEL --no-hdrsupp)

set(few_buffers --eager-count 8 --eager-size 16384)
add_device_test(full CASES full__* MODEL ${few_buffers} --header-count 64)
foreach(fault damage rhf-ecc rhf-length rhf-link rhf-link-uncorrectable)
  add_device_test(${fault} CASES errors__* MODEL --${fault} 3 ${few_buffers} SET STATUS=damaged)
endforeach()
foreach(fault kdeth-length opcode kdeth-short version context kdeth-tid)
  add_device_test(rhf-${fault} CASES errors__* MODEL --rhf-${fault} 3 ${few_buffers})
endforeach()
add_device_test(stall CASES stall__*)
add_device_test(fatal CASES fatal__*)

set(shared SET PSM2_RANKS_PER_CONTEXT=8 MODEL --procs-per-node 64)
add_device_test(sharing CASES sharing__* ${shared})
add_device_test(shared-traffic CASES traffic__b* placing__* region__[sucob]* ${shared} ${all_paths})
add_device_test(shared-scarce CASES scarce__* ${shared} --driver linux-5.15 --tids 256 --tid-pages 1
  leaked_pages=0)
add_device_test(shared-recovery CASES recovery__* events__* ${shared})
add_device_test(shared-tail CASES sharing__eight* recovery__* ${shared} --dma-rtail)
add_device_test(killed-before-blocks CASES killed__* ${shared} --kill-sharer 50 killed_sharers=1)
add_device_test(killed-in-blocks CASES killed__* ${shared} --kill-sharer 50 --kill-in-body
  killed_sharers=1)
