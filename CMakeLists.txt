cmake_minimum_required(VERSION 3.18)
project(anypsm VERSION 0.2.0 LANGUAGES C
  DESCRIPTION "The PSM2 messaging API over shared memory, UDP and Omni-Path")

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
if(top_level)
  option(ANYPSM_TESTS "Build the tests (needs CMocka)" ON)
  option(ANYPSM_FABRIC "Build the libfabric provider, if libfabric's headers are found" ON)
  option(ANYPSM_WERROR "Make warnings errors" OFF)
  set(ANYPSM_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
  endif()
  # In /usr/local, the loader would prefer this library to Intel's for every program.
  if(CMAKE_INSTALL_PREFIX_INITIALIZED_TO_DEFAULT)
    set(CMAKE_INSTALL_PREFIX /opt/anypsm CACHE PATH "Where to install" FORCE)
  endif()
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  pkg_check_modules(NUMA REQUIRED IMPORTED_TARGET numa)
endif()
pkg_check_modules(UUID REQUIRED IMPORTED_TARGET uuid)
if(ANYPSM_FABRIC)
  pkg_check_modules(FABRIC IMPORTED_TARGET libfabric>=1.17)
else()
  set(FABRIC_FOUND OFF)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET default) # whatever an enclosing project has chosen
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2
  -Wundef -Wvla -Wwrite-strings $<$<BOOL:${ANYPSM_WERROR}>:-Werror>)
# GCC 8 gives this warning for a designated initialiser that holds an atomic_load().
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_C_COMPILER_VERSION VERSION_LESS 12)
  add_compile_options(-Wno-missing-field-initializers)
endif()
if(ANYPSM_SANITIZE)
  add_compile_options(-fsanitize=${ANYPSM_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${ANYPSM_SANITIZE})
  # The fences that ThreadSanitizer cannot follow are for other processes and for devices.
  add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
endif()

# The build tree has the layout of an installation, so the tools run from either.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})

include(packaging/version.cmake)
add_subdirectory(src)
if(NOT top_level)
  add_subdirectory(tools/run)
  return()
endif()

find_package(Python3 3.6 REQUIRED COMPONENTS Interpreter)
add_subdirectory(tools)
add_subdirectory(examples)
add_subdirectory(model)
add_subdirectory(bench)
include(packaging/tools.cmake)
add_subdirectory(man)
add_subdirectory(packaging)

if(ANYPSM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
