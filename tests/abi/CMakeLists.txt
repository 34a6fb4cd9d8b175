set(ANYPSM_REFERENCE_HEADERS /usr/include CACHE PATH "Where Intel's PSM2 headers are installed")
find_program(ANYPSM_CXX NAMES c++ g++ clang++ DOC "A C++ compiler, to check the headers with")

set(headers ${PROJECT_SOURCE_DIR}/include)
set(python ${Python3_EXECUTABLE} -B)
set(strict -Wall -Wextra -Werror -fsyntax-only -I${headers})

foreach(header psm2 psm2_mq psm2_am)
  add_test(NAME abi-${header}-alone-c
    COMMAND ${CMAKE_C_COMPILER} -std=c11 -pedantic ${strict} -xc ${headers}/${header}.h)
  if(ANYPSM_CXX)
    set(command ${ANYPSM_CXX} -std=c++98 ${strict} -xc++ ${headers}/${header}.h)
  else()
    set(command sh -c "echo 'Skipped: there is no C++ compiler' && exit 77")
  endif()
  add_test(NAME abi-${header}-alone-cxx COMMAND ${command})
  set_tests_properties(abi-${header}-alone-cxx PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

if(ANYPSM_CXX)
  set(cxx_option --cxx ${ANYPSM_CXX})
endif()
add_test(NAME abi-headers COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_headers.py
  --cc ${CMAKE_C_COMPILER} ${cxx_option} ${headers} ${ANYPSM_REFERENCE_HEADERS})
set_tests_properties(abi-headers PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)

add_test(NAME abi-exports COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_exports.py
  --cc ${CMAKE_C_COMPILER} --readelf ${CMAKE_READELF} ${headers} $<TARGET_FILE:psm2>)

if(TARGET anypsm-fi)
  add_test(NAME abi-provider COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_provider.py
    ${CMAKE_READELF} $<TARGET_FILE:anypsm-fi>)
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT ANYPSM_SANITIZE)
  set(baseline ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_baseline.py --cc ${CMAKE_C_COMPILER}
    $<TARGET_FILE:psm2>)
  add_test(NAME abi-baseline COMMAND ${baseline})
  set_tests_properties(abi-baseline PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
  add_custom_target(update-abi-baseline COMMAND ${baseline} --update VERBATIM)
endif()
