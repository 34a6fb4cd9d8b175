add_library(unit-support OBJECT support/memory.c)
target_include_directories(unit-support PUBLIC .)
target_link_libraries(unit-support PUBLIC base PkgConfig::CMOCKA)
target_link_options(unit-support INTERFACE
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc)

# add_unit_test(NAME [LAYERS LAYER...] [SOURCES FILE...] [WRAP FUNCTION...])
# Builds test_NAME.c with src/base and the layers named.  The test stands in for each wrapped
# function, as __wrap_FUNCTION.
function(add_unit_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "LAYERS;SOURCES;WRAP")
  add_library(unit-${name}-cases OBJECT test_${name}.c ${test_SOURCES})
  target_link_libraries(unit-${name}-cases PUBLIC unit-support ${test_LAYERS})

  # The layers may need link-time optimisation, which would drop a wrapper that it had compiled.
  add_executable(unit-${name} $<TARGET_OBJECTS:unit-${name}-cases>)
  get_target_property(lto base INTERPROCEDURAL_OPTIMIZATION)
  set_target_properties(unit-${name} PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${lto})
  target_link_libraries(unit-${name} PRIVATE unit-support base ${test_LAYERS})
  list(TRANSFORM test_WRAP PREPEND LINKER:--wrap=)
  target_link_options(unit-${name} PRIVATE ${test_WRAP})

  add_test(NAME unit-${name} COMMAND unit-${name})
  set_tests_properties(unit-${name} PROPERTIES TIMEOUT 300)
  add_dependencies(unit-tests unit-${name})
endfunction()

add_custom_target(unit-tests)
add_unit_test(containers)
add_unit_test(timer)
add_unit_test(copy)
add_unit_test(lock WRAP syscall)
add_unit_test(config)
add_unit_test(site_file)
add_unit_test(system)
add_unit_test(blocks LAYERS ptl_shm mq ptl)
add_unit_test(store_choice LAYERS ptl_shm mq ptl)
add_unit_test(shm LAYERS ptl_shm mq ptl SOURCES support/shm_rig.c)
add_unit_test(shm_handshake LAYERS ptl_shm mq ptl SOURCES support/shm_rig.c
  WRAP sendmsg clock_gettime)
add_unit_test(shm_crowd LAYERS ptl_shm mq ptl SOURCES support/shm_rig.c)

# Congestion control is pure, and needs nothing else of its layer.
set(congestion_sources congestion.c congestion_event.c cushion.c delay.c floor.c lead.c
  overflow.c pacing.c share.c standing.c train.c)
list(TRANSFORM congestion_sources PREPEND ${PROJECT_SOURCE_DIR}/src/ptl_ips/path/)
foreach(name congestion cushion pacing delay overflow lead share standing train)
  add_unit_test(${name} SOURCES ${congestion_sources} support/bottleneck.c)
  target_include_directories(unit-${name}-cases PRIVATE
    $<TARGET_PROPERTY:ptl_ips_path,INTERFACE_INCLUDE_DIRECTORIES>)
endforeach()

foreach(name budget census)
  add_unit_test(${name} SOURCES ${PROJECT_SOURCE_DIR}/src/ptl_ips/flow/${name}.c)
  target_include_directories(unit-${name}-cases PRIVATE
    $<TARGET_PROPERTY:ptl_ips_flow,INTERFACE_INCLUDE_DIRECTORIES>)
endforeach()
set(sealing_sources filter.c replay.c seal.c seal_filter.c)
list(TRANSFORM sealing_sources PREPEND ${PROJECT_SOURCE_DIR}/src/ptl_ips/path/)
add_unit_test(crypto LAYERS crypto SOURCES ${sealing_sources})
target_include_directories(unit-crypto-cases PRIVATE
  $<TARGET_PROPERTY:ptl_ips_path,INTERFACE_INCLUDE_DIRECTORIES>)
set_tests_properties(unit-crypto PROPERTIES SKIP_RETURN_CODE 77) # without libcrypto
add_unit_test(udp LAYERS hal_udp SOURCES support/udp_rig.c)
add_unit_test(dialogue LAYERS hal_udp SOURCES support/udp_rig.c)
add_unit_test(udp_kernels LAYERS hal_udp WRAP setsockopt syscall)
add_unit_test(interface LAYERS hal_udp
  WRAP getifaddrs freeifaddrs fopen ioctl socket connect getsockname getsockopt)
add_unit_test(mq LAYERS mq ptl ptl_self SOURCES support/rig.c)
add_unit_test(matching LAYERS mq ptl SOURCES support/rig.c)
set(core_layers core network am gpu mq ptl_self ptl_shm ${engine_layers} ptl hal_udp hal_gen1)
add_unit_test(starvation LAYERS ${core_layers} WRAP clock_gettime)
add_unit_test(snapshot LAYERS ${core_layers} WRAP ppoll)
add_unit_test(crowding LAYERS ${core_layers} WRAP clock_gettime clock_getres ppoll sched_yield)
set_tests_properties(unit-crowding PROPERTIES ENVIRONMENT PSM2_DEVICES=self,shm)

add_unit_test(core LAYERS ${core_layers})
add_test(NAME unit-core-udp COMMAND unit-core)
add_test(NAME unit-core-long COMMAND unit-core long)
add_test(NAME unit-core-udp-long COMMAND unit-core long)
set_tests_properties(unit-core unit-core-long PROPERTIES ENVIRONMENT PSM2_DEVICES=self,shm)
set_tests_properties(unit-core-udp unit-core-udp-long PROPERTIES TIMEOUT 300
  ENVIRONMENT "PSM2_DEVICES=self,hfi;PSM2_HAL=udp;PSM2_UDP_IFACE=lo")
set_tests_properties(unit-core-long unit-core-udp-long PROPERTIES LABELS long TIMEOUT 900)
