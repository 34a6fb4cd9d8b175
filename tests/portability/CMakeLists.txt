if(ANYPSM_SANITIZE OR CMAKE_CROSSCOMPILING OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  return()
endif()

add_package_test(portability.qemu64 test_portability.py OldestX86)
set_tests_properties(portability.qemu64 PROPERTIES RESOURCE_LOCK cpack)
add_package_test(portability.hardening test_portability.py Hardening)
add_package_test(portability.rhel8_build test_platforms.py Rhel8Build)
add_package_test(portability.rhel8 test_platforms.py Rhel8)
add_package_test(portability.musl test_platforms.py Musl)
add_package_test(portability.aarch64 test_platforms.py Aarch64)
set_tests_properties(portability.hardening portability.rhel8_build portability.rhel8
  portability.musl portability.aarch64 PROPERTIES LABELS long TIMEOUT 2400)
set_tests_properties(portability.rhel8_build portability.rhel8 PROPERTIES RESOURCE_LOCK conda)

add_executable(as-linux-4.18 as_linux_4_18.c)
target_include_directories(as-linux-4.18 PRIVATE ${PROJECT_SOURCE_DIR}/src)
set(old_kernel $<TARGET_FILE:as-linux-4.18>)
add_api_test(portability.linux_4_18.shm WRAPPER ${old_kernel} LABELS long
  ENVIRONMENT PSM2_DEVICES=self,shm)
add_api_test(portability.linux_4_18.udp WRAPPER ${old_kernel} LABELS long
  ENVIRONMENT PSM2_DEVICES=self,hfi PSM2_HAL=udp PSM2_UDP_IFACE=lo)
add_api_test(portability.linux_4_18.gen1 ARGS truncate_* close_delivers_*
  WRAPPER ${old_kernel} ${PROJECT_SOURCE_DIR}/tests/gen1/on-model $<TARGET_FILE:psm2-model>
    sdma_packets>0 --
  ENVIRONMENT PSM2_DEVICES=self,hfi PSM2_HAL=gen1)
