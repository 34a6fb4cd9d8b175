# Usage: cmake -Dsource=DIRECTORY -Drelease=X.Y.Z -Dheader=FILE -P write_version.cmake
cmake_minimum_required(VERSION 3.18)

# git archive puts the commit here.
set(commit "$Format:%H$")

# Without a .git of its own, the sources may lie in someone else's repository.
if(NOT commit MATCHES "^[0-9a-f]+$" AND EXISTS ${source}/.git)
  foreach(variable GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE)
    unset(ENV{${variable}})
  endforeach()
  execute_process(COMMAND git -C ${source} rev-parse HEAD
    OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  execute_process(COMMAND git -C ${source} --no-optional-locks status --porcelain -uno
    OUTPUT_VARIABLE changes ERROR_QUIET)
endif()

set(build unknown)
if(commit MATCHES "^[0-9a-f]+$")
  string(SUBSTRING ${commit} 0 7 commit)
  set(build g${commit})
  if(changes)
    string(APPEND build .dirty)
  endif()
endif()
file(CONFIGURE OUTPUT ${header} CONTENT "#define ANYPSM_VERSION \"${release}+${build}\"\n")
