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

# add_layer(FOLDER [TARGET NAME] [USES LAYER...] [HIDES LAYER...] [SOURCES FILE...])
# A layer is one folder.  It sees its own headers and those of the layers that it USES or HIDES, by
# way of a folder of links for each, so an include that points upward does not compile.  The layers
# above it see what it USES, but not what it HIDES.
# The layer in folder a/b is the target a_b.  It sees nothing else of a, which may lie above it.
function(add_layer folder)
  cmake_parse_arguments(layer "" "TARGET" "SOURCES;USES;HIDES" ${ARGN})
  string(REPLACE / _ name ${folder})
  if(layer_TARGET)
    set(name ${layer_TARGET})
  endif()
  set(view ${PROJECT_BINARY_DIR}/src/layers/${name})
  get_filename_component(parent ${view}/${folder} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${folder} ${view}/${folder} SYMBOLIC)
  list(TRANSFORM layer_USES PREPEND "${own}" REGEX "^[a-z0-9_]+$")
  list(TRANSFORM layer_HIDES PREPEND "${own}")
  if(layer_SOURCES)
    list(TRANSFORM layer_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/src/${folder}/)
    add_library(${own}${name} OBJECT ${layer_SOURCES})
    target_link_libraries(${own}${name} PRIVATE ${layer_HIDES})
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
    rank.c site_file.c status.c system.c timer.c value.c)
add_layer(crypto USES base SOURCES calls.c cipher.c key_file.c keyring.c libcrypto.c provider.c)
target_link_libraries(${own}crypto PUBLIC ${CMAKE_DL_LIBS})
add_layer(hal USES base)
add_layer(hal_udp USES hal
  SOURCES clues.c dialogue.c interface.c launcher.c match.c options.c receive.c route.c send.c udp.c)
if(arch STREQUAL "x86_64")
  add_layer(hal_gen1 USES hal PkgConfig::NUMA
    SOURCES advice.c bulk.c choose.c context.c driver.c failure.c flows.c freeze.c kernel.c pio.c
      pio_copy.c queue.c region.c relay.c reset.c route.c sdma.c service.c shared.c sysfs.c tids.c)
else()
  add_layer(hal_gen1 USES hal SOURCES absent.c)
endif()
add_layer(ptl USES base SOURCES epid.c peer.c)
add_layer(ptl_self USES ptl SOURCES self.c)
add_layer(ptl_shm USES ptl
  SOURCES address.c blocks.c eager.c handshake.c link.c memory.c ops.c preown.c process.c progress.c
    pull.c receive.c reference.c send.c shm.c store_choice.c teardown.c wake.c widen.c)
add_layer(ptl_ips/path USES crypto hal
  SOURCES backlog.c checksum.c congestion.c congestion_event.c cushion.c delay.c faults.c
    filter.c floor.c lead.c overflow.c pacing.c rails.c replay.c round_trip.c seal.c
    seal_filter.c share.c standing.c train.c)
add_layer(ptl_ips/flow USES ptl_ips_path
  SOURCES budget.c census.c flow.c pieces.c receive.c reorder.c repair.c rnr.c send.c send_queue.c
    sender.c)
add_layer(ptl_ips/transfer USES ptl_ips_flow ptl
  SOURCES data.c deliver.c eager.c grant.c head.c push.c rendezvous.c rendezvous_receive.c
    rendezvous_send.c stripe.c tid_region.c tid_send.c xfer.c)
add_layer(ptl_ips USES ptl_ips_transfer
  SOURCES close.c confirm.c conn.c describe.c handshake.c ips.c keepalive.c liveness.c paths.c
    progress.c proof.c receive.c sealing.c survey.c timer.c transport.c)
# A program gets the objects only of the layers that it names, so this names the engine's.
set(engine_layers ptl_ips ptl_ips_transfer ptl_ips_flow ptl_ips_path crypto)
set(engine_layers ${engine_layers} PARENT_SCOPE)
add_layer(mq USES ptl
  SOURCES budget.c buffered.c complete.c delivery.c flow_control.c match.c message.c mq.c offer.c
    quota.c receive.c request.c run.c send.c stage.c throttle.c transmit.c upcalls.c)
add_layer(gpu USES mq SOURCES block.c context.c copies.c driver.c gpu.c ipc.c stage.c)
add_layer(am USES mq SOURCES am.c)
add_layer(network USES ptl HIDES ptl_ips hal_udp hal_gen1
  SOURCES departure.c devices.c network.c silence.c)
add_layer(core USES am network HIDES crypto gpu ptl_self ptl_shm
  SOURCES background.c burst.c census.c close.c connect.c connector.c counters.c crowding.c
    delivery.c disconnect.c inquiries.c names.c open.c post.c progress.c registry.c runtime.c
    snapshot.c spin.c starvation.c trouble.c user_copy.c wait.c wakeup.c watchdog.c)
target_link_libraries(${own}core PUBLIC ${CMAKE_DL_LIBS})
use_version(${own}core core/open.c core/snapshot.c)

# Only a front end sees its ABI's headers.
add_layer(psm2 TARGET psm2_abi USES core
  SOURCES abi.c active.c addresses.c complete.c connect.c endpoint.c error.c library.c options.c
    post.c query.c)
target_include_directories(${own}psm2_abi PRIVATE ${PROJECT_SOURCE_DIR}/include)

set(layers core network am gpu mq ptl_self ptl_shm ${engine_layers} ptl hal_udp hal_gen1 base)
list(TRANSFORM layers PREPEND "${own}")
add_library(psm2 SHARED)
add_library(psm2::psm2 ALIAS psm2)
target_link_libraries(psm2 PRIVATE ${own}psm2_abi ${layers})
target_include_directories(psm2 INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# nodelete: a client may unload the library with an endpoint, and so a thread, still running.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/psm2/libpsm2.map)
target_link_options(psm2 PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic
  LINKER:-z,nodelete)
set_target_properties(psm2 PROPERTIES VERSION 2.2 SOVERSION 2 LINK_DEPENDS ${exports})

install(TARGETS psm2 EXPORT psm2 INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)

if(NOT FABRIC_FOUND)
  return()
endif()
add_layer(fabric USES core PkgConfig::FABRIC
  SOURCES address_table.c atomic.c av.c counter.c cq.c domain.c endpoint.c eq.c errors.c harvest.c
    info.c initiator.c message.c multi_receive.c name.c operation.c parameters.c provider.c
    receive.c reduce.c region.c remote.c report.c rma.c signal.c tagged.c target.c transmit.c
    unsupported.c waitable.c)
target_compile_definitions(${own}fabric
  PRIVATE VERSION_MAJOR=${PROJECT_VERSION_MAJOR} VERSION_MINOR=${PROJECT_VERSION_MINOR})
target_compile_options(${own}fabric PRIVATE -Wno-deprecated-declarations) # in libfabric 2's headers

# libfabric looks for providers in a folder of this name beside itself, and in FI_PROVIDER_PATH.
add_library(anypsm-fi MODULE)
target_link_libraries(anypsm-fi PRIVATE ${own}fabric ${layers})
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/fabric/provider.map)
target_link_options(anypsm-fi PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(anypsm-fi PROPERTIES LINK_DEPENDS ${exports}
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libfabric)
install(TARGETS anypsm-fi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/libfabric)
