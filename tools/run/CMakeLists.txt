# Both files end up in, or in front of, programs that were built without sanitizers.
add_compile_options(-fno-sanitize=all)
add_link_options(-fno-sanitize=all)

# A directory of our own, which can join LD_LIBRARY_PATH without bringing other libraries along.
set(private_name anypsm)
set(private_build_dir ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${private_name})
set(private_install_dir ${CMAKE_INSTALL_LIBDIR}/${private_name})

# What psm2-run and the shim share, with the library's reader of the site file.
add_library(psm2-run-rank OBJECT mca.c rank.c ${PROJECT_SOURCE_DIR}/src/base/site_file.c)
target_include_directories(psm2-run-rank PUBLIC ${PROJECT_SOURCE_DIR}/src/base)
set_target_properties(psm2-run-rank PROPERTIES
  POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)

add_library(psm2-run-shim MODULE btl_ofi.c choice.c endpoint.c libraries.c osc_rdma.c pml_cm.c
  provider.c shim.c spawn.c unused.c variables.c)
target_include_directories(psm2-run-shim PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
set_target_properties(psm2-run-shim PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${private_build_dir})
target_link_libraries(psm2-run-shim PRIVATE psm2-run-rank Threads::Threads ${CMAKE_DL_LIBS})

# The library under a name that no other has, for when it must be preloaded by name.
set(alias anypsm-libpsm2.so.2)
add_custom_command(TARGET psm2-run-shim POST_BUILD VERBATIM
  COMMAND ${CMAKE_COMMAND} -E create_symlink ../libpsm2.so.2 ${private_build_dir}/${alias})

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
add_executable(psm2-run main.c addresses.c carry.c encrypt.c env.c openmpi.c preload.c)
target_link_libraries(psm2-run PRIVATE psm2-run-rank)
add_dependencies(psm2-run psm2 psm2-run-shim)
if(TARGET anypsm-fi)
  add_dependencies(psm2-run anypsm-fi)
endif()
use_version(psm2-run)
target_compile_definitions(psm2-run PRIVATE
  VERSION=ANYPSM_VERSION
  BIN_TO_LIB="${bin_to_lib}"
  PRIVATE_DIR="${private_name}"
  LIBRARY_ALIAS="${alias}"
  SHIM="$<TARGET_FILE_NAME:psm2-run-shim>")

install(TARGETS psm2-run)
install(TARGETS psm2-run-shim LIBRARY DESTINATION ${private_install_dir})
install(FILES ${private_build_dir}/${alias} DESTINATION ${private_install_dir})
