set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

# RUNPATH rather than RPATH, so that LD_LIBRARY_PATH can choose another libpsm2.
add_link_options(LINKER:--enable-new-dtags)

add_executable(hello hello.c)
target_link_libraries(hello PRIVATE psm2)

add_executable(pingpong pingpong.c meet.c)
target_link_libraries(pingpong PRIVATE psm2 Threads::Threads)

add_executable(gpu-pingpong gpu_pingpong.c meet.c)
target_link_libraries(gpu-pingpong PRIVATE psm2 ${CMAKE_DL_LIBS})
