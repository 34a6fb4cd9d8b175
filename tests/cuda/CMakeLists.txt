add_library(cuda-declared INTERFACE)
target_include_directories(cuda-declared INTERFACE . ${PROJECT_SOURCE_DIR}/src)

set(standin_dir ${CMAKE_CURRENT_BINARY_DIR}/standin)
add_library(cuda-standin SHARED standin/capture.c standin/context.c standin/copy.c
  standin/memory.c)
target_link_libraries(cuda-standin PUBLIC cuda-declared PRIVATE Threads::Threads)
set_target_properties(cuda-standin PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${standin_dir})

# These have no path to the stand-in, so that with-driver decides which libcuda.so.1 they get.
add_executable(cuda-probe probe.c)
add_executable(cuda-suite capture.c cases.c memory_cuda.c slow_copies.c)
target_link_libraries(cuda-probe PRIVATE cuda-standin)
target_link_libraries(cuda-suite PRIVATE api-cases cuda-standin)
target_link_options(cuda-suite PRIVATE LINKER:-rpath,$<TARGET_FILE_DIR:psm2>)
set_target_properties(cuda-probe cuda-suite PROPERTIES SKIP_BUILD_RPATH TRUE)
set(with_driver ${CMAKE_CURRENT_SOURCE_DIR}/with-driver $<TARGET_FILE:cuda-probe> ${standin_dir})

# add_cuda_tests(TRANSPORT SET VAR=VALUE... [WRAPPER COMMAND...] [ARGS OPTION...])
function(add_cuda_tests transport)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SET;WRAPPER;ARGS")
  set(common TARGET cuda-suite WRAPPER ${with_driver} ${test_WRAPPER} ARGS ${test_ARGS})
  set(cuda ENVIRONMENT PSM2_CUDA=1 ${test_SET})
  add_api_test(cuda-${transport} ${common} cuda_* ${cuda} LABELS cuda)
  add_api_test(cuda-${transport}-data ${common} --data ${cuda} LABELS cuda)
  add_api_test(cuda-${transport}-mixed ${common} --skip cuda_* ${cuda} TEST_MEMORY=mixed
    LABELS cuda long)
endfunction()

add_cuda_tests(self SET PSM2_DEVICES=self ARGS --self)
add_cuda_tests(shm SET PSM2_DEVICES=self,shm)
add_cuda_tests(udp SET PSM2_DEVICES=self,hfi PSM2_HAL=udp PSM2_UDP_IFACE=lo)
if(TARGET gen1-test)
  add_cuda_tests(model SET PSM2_DEVICES=self,hfi PSM2_HAL=gen1 ARGS --skip peer_dies_*
    WRAPPER ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/gen1/on-model
      $<TARGET_FILE:psm2-model> sdma_packets>0 tid_packets>0 --)
endif()
add_api_test(cuda-shm-largest TARGET cuda-suite WRAPPER ${with_driver}
  ARGS --data --long --deadline 800 ENVIRONMENT PSM2_CUDA=1 PSM2_DEVICES=self,shm LABELS cuda long)
set_tests_properties(cuda-shm-largest PROPERTIES RESOURCE_LOCK memory)

add_test(NAME cuda-example COMMAND ${with_driver} $<TARGET_FILE:gpu-pingpong> 1048576)
add_test(NAME cuda-loading COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-loading $<TARGET_FILE:hello>
  $<TARGET_FILE:psm2-info> ${standin_dir})

find_path(CUDA_HEADER_DIR cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda
  PATH_SUFFIXES include)
if(CUDA_HEADER_DIR)
  add_executable(cuda-declarations declarations.c)
  target_include_directories(cuda-declarations SYSTEM PRIVATE ${CUDA_HEADER_DIR})
  target_link_libraries(cuda-declarations PRIVATE cuda-declared)
  add_test(NAME cuda-declarations COMMAND cuda-declarations)
else()
  add_test(NAME cuda-declarations COMMAND sh -c "echo 'skipped: cuda.h is not installed'; exit 77")
endif()
set_tests_properties(cuda-example cuda-loading cuda-declarations PROPERTIES LABELS cuda
  ENVIRONMENT PSM2_DEVICES=self,shm SKIP_RETURN_CODE 77 TIMEOUT 300)
