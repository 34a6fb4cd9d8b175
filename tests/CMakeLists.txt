pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_subdirectory(unit)
add_subdirectory(sim)
add_subdirectory(abi)
add_subdirectory(api)
add_subdirectory(support)
add_subdirectory(tools)
add_subdirectory(mpi)
add_subdirectory(fabric)
add_subdirectory(model)
