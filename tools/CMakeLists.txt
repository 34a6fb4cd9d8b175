add_subdirectory(run)
add_subdirectory(info)
add_subdirectory(perf)
