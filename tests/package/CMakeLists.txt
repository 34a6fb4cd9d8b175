# add_package_test(NAME SCRIPT [ARGUMENT]...) registers a script that uses user.py.
function(add_package_test name script)
  set(variables
    CC=${CMAKE_C_COMPILER}
    PYTHONPATH=${CMAKE_CURRENT_FUNCTION_LIST_DIR}
    TEST_BUILD_DIR=${PROJECT_BINARY_DIR}
    TEST_CMAKE=${CMAKE_COMMAND}
    TEST_CPACK=${CMAKE_CPACK_COMMAND}
    TEST_HAS_PROVIDER=$<TARGET_EXISTS:anypsm-fi>
    TEST_LIBDIR=${CMAKE_INSTALL_LIBDIR})
  add_test(NAME ${name}
    COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "${variables}" SKIP_RETURN_CODE 77 TIMEOUT 900)
endfunction()

# Nobody ships a sanitized build, and plain programs cannot load one.
if(ANYPSM_SANITIZE OR CMAKE_CROSSCOMPILING)
  return()
endif()

add_package_test(package.manual test_manual.py)
add_package_test(package.version test_version.py)
add_package_test(package.tarball test_package.py Tarball)
add_package_test(package.deb test_package.py Deb)
add_package_test(package.rpm test_package.py Rpm)
add_package_test(package.fetch_content test_fetch_content.py)
if(TARGET anypsm-fi)
  add_package_test(package.provider_hints test_hints.py)
endif()
set_tests_properties(package.tarball package.deb package.rpm PROPERTIES RESOURCE_LOCK cpack)
