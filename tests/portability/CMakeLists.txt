if(ANYPSM_SANITIZE OR CMAKE_CROSSCOMPILING OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  return()
endif()

add_package_test(portability.qemu64 test_portability.py OldestX86)
add_package_test(portability.aarch64 test_portability.py Aarch64)
add_package_test(portability.hardening test_portability.py Hardening)
set_tests_properties(portability.qemu64 PROPERTIES RESOURCE_LOCK cpack)
set_tests_properties(portability.aarch64 portability.hardening PROPERTIES LABELS long PROCESSORS 2)
