# The count means something only in an optimised build without sanitizers.
if(ANYPSM_SANITIZE OR NOT CMAKE_BUILD_TYPE MATCHES "^Rel")
  return()
endif()

add_executable(cost-small-messages small_messages.c)
target_link_libraries(cost-small-messages PRIVATE psm2)
add_test(NAME cost.small_message COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/count-instructions
  $<TARGET_FILE:cost-small-messages> 690)
set_tests_properties(cost.small_message PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 120
  ENVIRONMENT "PSM2_DEVICES=self,shm")

if(TARGET psm2-model)
  add_executable(cost-round-trips round_trips.c ${PROJECT_SOURCE_DIR}/examples/meet.c)
  target_include_directories(cost-round-trips PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(cost-round-trips PRIVATE psm2)
  target_link_options(cost-round-trips PRIVATE LINKER:--enable-new-dtags)
  add_test(NAME cost.beside_intel
    COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/beside_intel.py
      $<TARGET_FILE:psm2-model> $<TARGET_FILE:cost-round-trips> $<TARGET_FILE:psm2>)
  set_tests_properties(cost.beside_intel PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 240
    RUN_SERIAL TRUE) # Beside other tests, most rounds would meet a timer.
endif()
