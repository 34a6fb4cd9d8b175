# Opening the device on each kernel, and in a container.

# Small buffers make the lanes wrap; among three sharers they start in mid-page.
set(reads_first MODEL --driver linux-6.5 --procs-per-node 64 --eager-count 8 shared_contexts>0)
add_device_test(reads-first CASES sharing__eight* ${reads_first} --eager-size 65536
  SET PSM2_RANKS_PER_CONTEXT=8)
add_device_test(reads-first-uneven CASES traffic__b* recovery__* ${reads_first}
  SET PSM2_RANKS_PER_CONTEXT=3)

function(add_opening name)
  add_device_test(opens-${name} CASES open__picks MODEL ${ARGN} SET EXPECT=hfi1_0)
endfunction()

add_opening(5.15-translated --driver linux-5.15 --iommu DMA)
add_opening(6.1-passed-through --iommu identity)
add_opening(6.5-passed-through --driver linux-6.5 --iommu identity)
add_opening(6.5-first-credit-page --driver linux-6.5 --iommu DMA --send-context 63)
add_opening(6.12-fixed --driver linux-6.12-fixed --iommu DMA --send-context 64)
add_opening(7.3-translated --driver linux-7.3 --iommu DMA-FQ --numa-nodes 1)

set(pass_through "boot with iommu=pt")
set(translate "boot with intel_iommu=on iommu.passthrough=0")
set(fix "fixes 975396b9e5a4 and 62f0f34fbd2b")
add_refusal(6.1-translated ${pass_through} MODEL --iommu DMA --send-context 63)
add_refusal(6.5-second-credit-page ${pass_through}
  MODEL --driver linux-6.5 --iommu DMA --send-context 64)
add_refusal(6.5-other-socket ${fix}
  MODEL --driver linux-6.5 --iommu DMA --send-context 63 --numa-nodes 1)
add_refusal(6.16-translated ${fix} MODEL --driver linux-6.16 --iommu DMA-FQ
  SET "NEVER=${pass_through}")
add_refusal(6.16-direct ${translate} MODEL --driver linux-6.16 SET "NEVER=${pass_through}")
add_refusal(7.3-passed-through ${translate} MODEL --driver linux-7.3 --iommu identity)

set(udp "PSM2_HAL=udp PSM2_UDP_IFACE=ib1 ")
set(second --units 2 --renamed SET HFI_UNIT=1)
add_refusal(kernel-with-udp ${udp} MODEL --driver linux-6.16 ${second})
add_refusal(credit-page-with-udp ${udp} MODEL --driver linux-6.3-iommu ${second})
add_refusal(permission-with-udp ${udp} MODEL --no-permission ${second})
add_refusal(later-chip-with-udp ${udp} MODEL --chip 8 ${second})
add_refusal(without-ipoib "load ib_ipoib" MODEL --driver linux-6.16 --no-ipoib)

# udev's names run against the units' numbers, so either end catches a guess at the directory.
add_pick(only-node hfi1_1 --unit-hidden 0 --unit-hidden 2)
add_pick(only-node-renamed-first hfi1_2 --renamed --unit-hidden 0 --unit-hidden 1)
add_pick(only-node-renamed-last hfi1_0 --renamed --unit-hidden 1 --unit-hidden 2)
add_pick(only-node-by-number hfi1_1 --unit-hidden 0 SET HFI_UNIT=1)
add_pick(rails-with-a-gap hfi1_0,hfi1_2 --unit-hidden 1 --separate-rails SET PSM2_MULTIRAIL=1)
add_refusal(hidden-unit "no /dev/hfi1_0, only hfi1_1, hfi1_2"
  MODEL --units 3 --unit-hidden 0 SET HFI_UNIT=0)
add_refusal(only-node-down "port of hfi1_1" MODEL --units 2 --unit-hidden 0 --unit-down 1)
add_refusal(no-node "give the container" MODEL --unit-hidden 0)

add_executable(gen1-probe probe.c)
target_link_libraries(gen1-probe PRIVATE psm2)
# Unlike tools-ask it is sanitized if the library is, which psm2-run loads into it.
add_executable(gen1-ask ${PROJECT_SOURCE_DIR}/tests/tools/ask.c)
add_test(NAME gen1-hosts
  COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_hosts.py
    $<TARGET_FILE:psm2-model> $<TARGET_FILE:psm2-info> $<TARGET_FILE:pingpong>
    $<TARGET_FILE:gen1-probe> $<TARGET_FILE:psm2-run> $<TARGET_FILE:gen1-ask>)
set_tests_properties(gen1-hosts PROPERTIES TIMEOUT 300)
