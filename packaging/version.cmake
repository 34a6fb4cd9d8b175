# The version with its commit, as ANYPSM_VERSION in a header.  Each build works it out, and rewrites
# the header only if it has changed.

set(version_header ${PROJECT_BINARY_DIR}/version.h)
set(write_version ${CMAKE_COMMAND} -Dsource=${PROJECT_SOURCE_DIR} -Drelease=${PROJECT_VERSION}
  -Dheader=${version_header} -P ${CMAKE_CURRENT_LIST_DIR}/write_version.cmake)
execute_process(COMMAND ${write_version}) # for tools that read the sources before any build
add_custom_target(anypsm-version COMMAND ${write_version} BYPRODUCTS ${version_header} VERBATIM)

# use_version(TARGET [SOURCE...]) defines ANYPSM_VERSION in those of the target's sources, or in all.
function(use_version target)
  set(sources ${ARGN})
  if(NOT sources)
    get_target_property(sources ${target} SOURCES)
  endif()
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS -include ${version_header})
  set_property(SOURCE ${sources} APPEND PROPERTY OBJECT_DEPENDS ${version_header})
  add_dependencies(${target} anypsm-version)
endfunction()
