set(ANYPSM_UCX_PREFIX "" CACHE PATH "Where UCX is installed, to benchmark against it")
option(ANYPSM_BENCH_TLS "Benchmark against TLS over TCP, which needs OpenSSL's headers" OFF)
set(ANYPSM_INTEL_MPI_PREFIX "" CACHE PATH "Where Intel MPI is installed, to benchmark through it")

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# So that the calls between the patterns and a backend are not what a small message measures.
get_target_property(CMAKE_INTERPROCEDURAL_OPTIMIZATION psm2 INTERPROCEDURAL_OPTIMIZATION)

add_library(bench-intel-gate MODULE intel_gate.c)
add_library(bench-common OBJECT player.c patterns.c meeting.c)
add_custom_target(bench)
add_dependencies(bench bench-intel-gate psm2-run)

function(add_player name)
  cmake_parse_arguments(PARSE_ARGV 1 player "" "" "SOURCES;LIBRARIES")
  add_executable(bench-${name} ${player_SOURCES})
  target_link_libraries(bench-${name} PRIVATE bench-common ${player_LIBRARIES} ${CMAKE_DL_LIBS})
  add_dependencies(bench bench-${name})
endfunction()

add_player(psm2 SOURCES backend_psm2.c silent_peers_psm2.c LIBRARIES psm2)
add_player(bare-shm SOURCES bare.c bare_shm.c)
add_player(bare-udp SOURCES bare.c bare_udp.c)
target_include_directories(bench-bare-udp PRIVATE ${PROJECT_SOURCE_DIR}/src)

if(ANYPSM_BENCH_TLS)
  find_package(OpenSSL 1.1.1 REQUIRED)
  add_player(bare-tls SOURCES bare.c bare_tls.c LIBRARIES OpenSSL::SSL)
endif()

find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
  add_player(mpi SOURCES backend_mpi.c LIBRARIES MPI::MPI_C)
  add_subdirectory(switched)
  add_executable(bench-crowd crowd.c)
  target_link_libraries(bench-crowd PRIVATE MPI::MPI_C)
  add_custom_target(bench-jobs)
  add_dependencies(bench-jobs bench-crowd bench-switched)
endif()

if(ANYPSM_UCX_PREFIX)
  add_player(ucx SOURCES backend_ucx.c
    LIBRARIES ${ANYPSM_UCX_PREFIX}/lib/libucp.so ${ANYPSM_UCX_PREFIX}/lib/libucs.so)
  target_include_directories(bench-ucx SYSTEM PRIVATE ${ANYPSM_UCX_PREFIX}/include)
endif()

# Intel MPI's runtime comes without headers, but has MPICH's ABI.
if(ANYPSM_INTEL_MPI_PREFIX AND TARGET anypsm-fi)
  find_path(ANYPSM_MPICH_INCLUDE mpi_proto.h
    HINTS ${ANYPSM_INTEL_MPI_PREFIX}/include PATH_SUFFIXES mpich mpich-${CMAKE_SYSTEM_PROCESSOR})
  if(ANYPSM_MPICH_INCLUDE)
    add_player(impi SOURCES backend_mpi.c LIBRARIES ${ANYPSM_INTEL_MPI_PREFIX}/lib/libmpi.so.12)
    target_include_directories(bench-impi SYSTEM PRIVATE ${ANYPSM_MPICH_INCLUDE})
    # GCC takes MPICH's MPI_STATUSES_IGNORE for an array without room.
    set(quiet $<$<C_COMPILER_ID:GNU>:-Wno-stringop-overflow>)
    target_compile_options(bench-impi PRIVATE ${quiet})
    target_link_options(bench-impi PRIVATE ${quiet})
    add_dependencies(bench-impi anypsm-fi)
    file(CREATE_LINK ${ANYPSM_INTEL_MPI_PREFIX} ${CMAKE_CURRENT_BINARY_DIR}/intel-mpi SYMBOLIC)
  endif()
endif()
