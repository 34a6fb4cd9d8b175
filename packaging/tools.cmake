# Sets `tools` to the programs in bin/, each of which is installed, and has a man page.

function(find_tools directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    get_target_property(home ${target} RUNTIME_OUTPUT_DIRECTORY)
    if(type STREQUAL "EXECUTABLE" AND home STREQUAL CMAKE_RUNTIME_OUTPUT_DIRECTORY)
      list(APPEND tools ${target})
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(child ${children})
    find_tools(${child})
  endforeach()
  set(tools ${tools} PARENT_SCOPE)
endfunction()

find_tools(${PROJECT_SOURCE_DIR})
