if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  return()
endif()

add_executable(gen1-test main.c open.c queue.c recovery.c rig.c sharing.c traffic.c regions.c)
target_sources(gen1-test PRIVATE freezes.c stores.c)
target_link_options(gen1-test PRIVATE LINKER:--wrap=ioctl)
target_link_libraries(gen1-test PRIVATE hal_gen1 base PkgConfig::CMOCKA)
get_target_property(lto base INTERPROCEDURAL_OPTIMIZATION)
set_target_properties(gen1-test PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${lto})
target_compile_definitions(gen1-test PRIVATE PSM2_MODEL="$<TARGET_FILE:psm2-model>")

set(on_model ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/on-model $<TARGET_FILE:psm2-model>)

# add_device_test(NAME CASES PATTERN... [MODEL OPTION-OR-CHECK...] [SET VAR=VALUE...])
function(add_device_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "CASES;MODEL;SET")
  add_test(NAME gen1-${name}
    COMMAND ${on_model} ${test_MODEL} -- $<TARGET_FILE:gen1-test> ${test_CASES})
  set_tests_properties(gen1-${name} PROPERTIES ENVIRONMENT "${test_SET}" TIMEOUT 300)
endfunction()

include(device.cmake)
include(kernels.cmake)
include(recovery.cmake)
include(library.cmake)
include(failover.cmake)

add_test(NAME gen1-core COMMAND ${on_model} -- $<TARGET_FILE:unit-core>)
set_tests_properties(gen1-core PROPERTIES ENVIRONMENT PSM2_DEVICES=self,hfi TIMEOUT 300)
