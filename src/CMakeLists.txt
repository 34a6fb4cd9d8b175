include(CheckIPOSupported)
check_ipo_supported(RESULT has_lto)
if(has_lto AND NOT ANYPSM_SANITIZE AND NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-fno-semantic-interposition -fno-plt)
add_compile_options(-fno-tree-slp-vectorize) # pairing a request's stores takes more instructions

# Target names are global, and a project that encloses this one may have a `base` of its own.
if(top_level)
  set(own "")
else()
  set(own anypsm-)
endif()

# A layer is one folder.  It sees its own headers and those of the layers that it USES, by way of a
# folder of links for each, so an include that points upward does not compile.
function(add_layer name)
  cmake_parse_arguments(layer "" "" "SOURCES;USES" ${ARGN})
  set(view ${PROJECT_BINARY_DIR}/src/layers/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${name} ${view}/${name} SYMBOLIC)
  list(TRANSFORM layer_USES PREPEND "${own}" REGEX "^[a-z0-9_]+$")
  if(layer_SOURCES)
    list(TRANSFORM layer_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/src/${name}/)
    add_library(${own}${name} OBJECT ${layer_SOURCES})
    set(scope PUBLIC)
  else()
    add_library(${own}${name} INTERFACE)
    set(scope INTERFACE)
  endif()
  target_include_directories(${own}${name} ${scope} ${view})
  target_link_libraries(${own}${name} ${scope} ${layer_USES})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(arch x86_64)
  add_compile_options(-mprfchw) # a no-op on the CPUs that lack it
  # Skylake and its kin, which most Omni-Path clusters have, are slow at a jump that crosses 32 bytes.
  include(CheckCCompilerFlag)
  set(align_jumps -mbranches-within-32B-boundaries)
  if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
    set(align_jumps -Wa,${align_jumps})
  endif()
  check_c_compiler_flag(${align_jumps} can_align_jumps)
  if(can_align_jumps)
    add_link_options(${align_jumps}) # the code is generated at link time
  endif()
else()
  set(arch generic)
endif()

add_layer(base USES PkgConfig::UUID Threads::Threads
  SOURCES arch/copy_${arch}.c config.c hint.c ids.c lock.c log.c map.c pool.c proof.c settings.c
    rank.c site_file.c system.c timer.c value.c)
target_include_directories(${own}base PUBLIC ${PROJECT_SOURCE_DIR}/include)
add_layer(hal USES base)
add_layer(hal_udp USES hal SOURCES interface.c receive.c send.c udp.c)
if(arch STREQUAL "x86_64")
  add_layer(hal_gen1 USES hal PkgConfig::NUMA
    SOURCES advice.c bulk.c choose.c context.c driver.c flows.c freeze.c kernel.c pio.c pio_copy.c
      queue.c relay.c reset.c route.c sdma.c service.c shared.c sysfs.c tids.c window.c)
else()
  add_layer(hal_gen1 USES hal SOURCES absent.c)
endif()
add_layer(ptl USES base SOURCES epid.c peer.c)
add_layer(ptl_self USES ptl SOURCES self.c)
add_layer(ptl_shm USES ptl
  SOURCES address.c blocks.c eager.c handshake.c link.c memory.c ops.c progress.c pull.c receive.c
    send.c shm.c store_choice.c teardown.c wake.c)
add_layer(ptl_ips USES ptl hal
  SOURCES checksum.c conn.c describe.c eager.c engine.c faults.c filter.c flow_receive.c flow_send.c
    handshake.c obstacles.c rendezvous.c rnr.c send_queue.c stream.c transport.c window.c)
add_layer(mq USES ptl
  SOURCES budget.c buffered.c copying.c match.c mq.c quota.c receive.c send.c stage.c throttle.c)
add_layer(gpu USES mq SOURCES block.c context.c copies.c driver.c gpu.c ipc.c stage.c)
add_layer(am USES mq SOURCES am.c)
add_layer(api USES am gpu ptl_self ptl_shm ptl_ips hal_udp hal_gen1
  SOURCES active.c addresses.c background.c burst.c census.c close.c complete.c connect.c delivery.c
    diagnosis.c disconnect.c error.c inquiries.c library.c network.c open.c options.c post.c
    progress.c query.c snapshot.c trouble.c)
target_link_libraries(${own}api PUBLIC ${CMAKE_DL_LIBS})
use_version(${own}api api/open.c api/snapshot.c)

set(layers api am gpu mq ptl_self ptl_shm ptl_ips ptl hal_udp hal_gen1 base)
list(TRANSFORM layers PREPEND "${own}")
add_library(psm2 SHARED)
add_library(psm2::psm2 ALIAS psm2)
target_link_libraries(psm2 PRIVATE ${layers})
target_include_directories(psm2 INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# nodelete: a client may unload the library with an endpoint, and so a thread, still running.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/libpsm2.map)
target_link_options(psm2 PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic
  LINKER:-z,nodelete)
set_target_properties(psm2 PROPERTIES VERSION 2.2 SOVERSION 2 LINK_DEPENDS ${exports})

install(TARGETS psm2 EXPORT psm2 INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)
