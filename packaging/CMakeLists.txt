# Nothing that is installed names the prefix, so an installation works wherever it is moved.

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(${tools} PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})

file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pc_to_prefix ${pc_to_prefix})
file(RELATIVE_PATH prefix_to_lib ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH prefix_to_include ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(libpsm2.pc.in libpsm2.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/libpsm2.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

include(CMakePackageConfigHelpers)
set(cmake_dir ${CMAKE_INSTALL_LIBDIR}/cmake/psm2)
write_basic_package_version_file(psm2ConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT psm2 NAMESPACE psm2:: FILE psm2Config.cmake DESTINATION ${cmake_dir})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/psm2ConfigVersion.cmake DESTINATION ${cmake_dir})

install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ TYPE DOC)

set(CPACK_GENERATOR TGZ)
find_program(ANYPSM_DPKG_SHLIBDEPS dpkg-shlibdeps)
find_program(ANYPSM_FILE file)
if(ANYPSM_DPKG_SHLIBDEPS AND ANYPSM_FILE AND NOT CMAKE_CROSSCOMPILING)
  list(APPEND CPACK_GENERATOR DEB)
endif()
find_program(ANYPSM_RPMBUILD rpmbuild)
if(ANYPSM_RPMBUILD AND NOT CMAKE_CROSSCOMPILING)
  list(APPEND CPACK_GENERATOR RPM)
endif()
set(CPACK_PACKAGE_FILE_NAME ${PROJECT_NAME}-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The anypsm authors")
set(CPACK_PACKAGE_DESCRIPTION "A drop-in libpsm2.so.2, with its headers, tools and manual,
and a libfabric provider.
It is installed in /opt/anypsm, and only programs that ask for it use it.")
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_SOURCE_DIR}/generators.cmake)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Only libfabric loads the provider, and an MPI may bring its own; see also generators.cmake.
if(TARGET anypsm-fi)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS libfabric1)
endif()
set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_LICENSE BSD-3-Clause)
set(CPACK_RPM_PACKAGE_VENDOR ${CPACK_PACKAGE_CONTACT})
set(CPACK_RPM_PACKAGE_DESCRIPTION "${CPACK_PACKAGE_DESCRIPTION}")
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION /opt)
# If it provided libpsm2.so.2, dnf could take it for the system's, which programs must be able to
# find.  Build-id links would be files in /usr/lib.
set(CPACK_RPM_PACKAGE_AUTOPROV no)
set(CPACK_RPM_SPEC_MORE_DEFINE "%define __requires_exclude ^libpsm2|^libfabric|pkg-config
%define _build_id_links none")
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
