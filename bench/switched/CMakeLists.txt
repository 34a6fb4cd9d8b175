# The scripts are copied, so that all the parts of the network lie side by side.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
configure_file(network network COPYONLY)
configure_file(compete compete COPYONLY)

add_executable(switched-relay relay.c)
add_executable(switched-traffic traffic.c)
target_link_libraries(switched-traffic PRIVATE MPI::MPI_C)
add_library(switched-stock-buffers MODULE stock_buffers.c)
set_target_properties(switched-relay PROPERTIES OUTPUT_NAME relay)
set_target_properties(switched-traffic PROPERTIES OUTPUT_NAME traffic)
set_target_properties(switched-stock-buffers PROPERTIES OUTPUT_NAME stock-buffers PREFIX "")

add_custom_target(bench-switched)
add_dependencies(bench-switched switched-relay switched-traffic switched-stock-buffers psm2-run)
