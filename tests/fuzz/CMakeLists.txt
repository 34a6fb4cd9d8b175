option(ANYPSM_FUZZ "Build the fuzzers (needs clang, and ANYPSM_SANITIZE=address,undefined)" OFF)

# These are compiled in every build, so that they cannot rot.
add_library(fuzz-stage OBJECT meddler.c stage.c)
target_link_libraries(fuzz-stage PUBLIC world)

foreach(name handshake receive sealed)
  add_library(fuzz-${name}-entry OBJECT fuzz_${name}.c)
  target_link_libraries(fuzz-${name}-entry PUBLIC fuzz-stage)
  if(ANYPSM_FUZZ)
    add_world_program(fuzz-${name})
    target_link_libraries(fuzz-${name} PRIVATE fuzz-${name}-entry fuzz-stage)
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  endif()
endforeach()

if(ANYPSM_FUZZ)
  foreach(target mq ptl ${engine_layers})
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
endif()
