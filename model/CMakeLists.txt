# psm2-model: a software hfi1 driver, adapter and fabric.  It shares no code with src/.

set(shim_directory ${CMAKE_INSTALL_LIBDIR}/anypsm)
file(RELATIVE_PATH libdir_from_bindir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})

add_library(model_shim MODULE
  channel.c shim/calls.c shim/device.c shim/epoll.c shim/first_touch.c shim/kernel.c
  shim/kill_point.c shim/lookup.c shim/memory.c shim/open.c shim/paths.c shim/poll.c
  shim/readiness.c)
target_include_directories(model_shim PRIVATE .)
target_link_libraries(model_shim PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
# It is loaded into programs both with and without sanitizers.
target_compile_options(model_shim PRIVATE -fno-sanitize=all)
target_link_options(model_shim PRIVATE -fno-sanitize=all LINKER:-z,now)
set_target_properties(model_shim PROPERTIES
  OUTPUT_NAME psm2-model
  C_VISIBILITY_PRESET hidden
  INTERPROCEDURAL_OPTIMIZATION OFF
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/anypsm)

add_library(model_link STATIC engine/link.c)
target_include_directories(model_link INTERFACE engine)

add_executable(psm2-model
  channel.c engine/base.c engine/context.c engine/egress.c engine/engine.c engine/fabric.c
  engine/faults.c engine/file.c engine/flow.c engine/inject.c engine/ioctl.c engine/loop.c
  engine/main.c engine/mapping.c engine/node.c engine/options.c engine/pcap.c engine/pio.c
  engine/processes.c engine/receive.c engine/rules.c engine/sdma.c engine/sdma_request.c
  engine/sdma_submit.c engine/server.c engine/stats.c engine/sysfs.c engine/tid.c engine/unit.c
  engine/exit_watch.c engine/first_touch.c engine/kernel.c engine/user_memory.c)
target_include_directories(psm2-model PRIVATE .)
target_link_libraries(psm2-model PRIVATE model_link)
target_compile_definitions(psm2-model PRIVATE
  SHIM_FROM_BINDIR="${libdir_from_bindir}/anypsm/$<TARGET_FILE_NAME:model_shim>")
add_dependencies(psm2-model model_shim)

install(TARGETS psm2-model)
install(TARGETS model_shim LIBRARY DESTINATION ${shim_directory})
