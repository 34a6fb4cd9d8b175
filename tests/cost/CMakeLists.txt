# The count means something only in an optimised build without sanitizers.
if(ANYPSM_SANITIZE OR NOT CMAKE_BUILD_TYPE MATCHES "^Rel")
  return()
endif()

add_executable(cost-small-messages small_messages.c)
target_link_libraries(cost-small-messages PRIVATE psm2)
add_test(NAME cost.small_message COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/count-instructions
  $<TARGET_FILE:cost-small-messages> 900)
set_tests_properties(cost.small_message PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 120
  ENVIRONMENT "PSM2_DEVICES=self,shm")
