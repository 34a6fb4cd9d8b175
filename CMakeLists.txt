cmake_minimum_required(VERSION 3.18)
project(anypsm VERSION 0.1.0 LANGUAGES C
  DESCRIPTION "The PSM2 messaging API over shared memory, UDP and Omni-Path")

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
option(ANYPSM_TESTS "Build the tests (needs CMocka)" ${top_level})
option(ANYPSM_WERROR "Make warnings errors" OFF)
set(ANYPSM_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(top_level AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(NUMA REQUIRED IMPORTED_TARGET numa)
pkg_check_modules(UUID REQUIRED IMPORTED_TARGET uuid)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2
  -Wundef -Wvla -Wwrite-strings $<$<BOOL:${ANYPSM_WERROR}>:-Werror>)
if(ANYPSM_SANITIZE)
  add_compile_options(-fsanitize=${ANYPSM_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${ANYPSM_SANITIZE})
endif()

# The build tree has the layout of an installation, so the tools run from either.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})

add_subdirectory(src)
add_subdirectory(tools)
add_subdirectory(examples)
add_subdirectory(model)
if(top_level)
  add_subdirectory(bench)
endif()

if(ANYPSM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
