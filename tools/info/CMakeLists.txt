# Built from the library's own layers, so that it chooses as the library does.
add_executable(psm2-info main.c survey.c trial.c warnings.c writer.c)
target_sources(psm2-info PRIVATE inspect.c process.c show.c)
get_target_property(lto base INTERPROCEDURAL_OPTIMIZATION)
set_target_properties(psm2-info PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${lto})
target_compile_definitions(psm2-info PRIVATE VERSION=ANYPSM_VERSION)
use_version(psm2-info)
target_link_libraries(psm2-info PRIVATE crypto gpu mq ptl hal_udp hal_gen1 base psm2 ${CMAKE_DL_LIBS})
# RPATH, so that LD_LIBRARY_PATH cannot put another libpsm2 on trial.
target_link_options(psm2-info PRIVATE LINKER:--disable-new-dtags)
install(TARGETS psm2-info)
