set(generate ${Python3_EXECUTABLE} -B)
set(manual ${PROJECT_BINARY_DIR}/share/man)
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h)

# psm2.h has a page beside those of its functions, which stands for them all.
set(pages ${manual}/man7/psm2.7)
add_custom_command(OUTPUT ${pages} VERBATIM
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${manual}/man3
  COMMAND ${generate} ${CMAKE_CURRENT_SOURCE_DIR}/from_headers.py ${PROJECT_VERSION} ${manual}
    ${headers}
  DEPENDS from_headers.py roff.py ${headers})

if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  message(STATUS "The tools get no man pages: their --help needs CMAKE_CROSSCOMPILING_EMULATOR")
else()
  foreach(tool ${tools})
    set(page ${manual}/man1/${tool}.1)
    add_custom_command(OUTPUT ${page} VERBATIM
      COMMAND ${generate} ${CMAKE_CURRENT_SOURCE_DIR}/from_help.py ${PROJECT_VERSION} ${page}
        ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:${tool}>
      DEPENDS from_help.py roff.py ${tool})
    list(APPEND pages ${page})
  endforeach()
endif()

add_custom_target(man ALL DEPENDS ${pages})
install(DIRECTORY ${manual}/ TYPE MAN)
