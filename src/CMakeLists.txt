# Until the library's sources land, programs link the system's libpsm2.
add_library(psm2 INTERFACE)
target_include_directories(psm2 INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(psm2 INTERFACE -lpsm2)
