add_subdirectory(run)
add_subdirectory(info)
add_subdirectory(perf)
install(FILES wireshark/anypsm.lua DESTINATION ${CMAKE_INSTALL_DATADIR}/anypsm)
