get_directory_property(layers DIRECTORY ${PROJECT_SOURCE_DIR}/src DEFINITION layers)
list(APPEND layers psm2_abi)
if(TARGET fabric)
  list(APPEND layers fabric)
endif()
list(TRANSFORM layers REPLACE .+ "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_test(NAME structure.calls COMMAND ${Python3_EXECUTABLE} -B
  ${CMAKE_CURRENT_SOURCE_DIR}/test_calls.py ${CMAKE_NM} ${objects} COMMAND_EXPAND_LISTS)
