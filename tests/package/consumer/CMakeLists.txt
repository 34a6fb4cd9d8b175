# Somebody else's project, which the tests copy out of the checkout with examples/hello.c.
cmake_minimum_required(VERSION 3.18)
project(consumer C)

if(ANYPSM_URL)
  set(CMAKE_C_VISIBILITY_PRESET hidden)
  foreach(common_name api base bench hello man)
    add_custom_target(${common_name})
  endforeach()

  include(FetchContent)
  FetchContent_Declare(anypsm GIT_REPOSITORY ${ANYPSM_URL} GIT_TAG main)
  FetchContent_MakeAvailable(anypsm)
else()
  find_package(psm2 0.1 REQUIRED)
endif()

add_executable(program hello.c)
target_link_libraries(program PRIVATE psm2::psm2)
