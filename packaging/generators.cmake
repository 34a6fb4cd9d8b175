# CPack reads this for each kind of package.  The .deb keeps out of the directories that the loader
# and the compiler search, where Debian's libpsm2 is.
if(CPACK_GENERATOR STREQUAL "DEB")
  set(CPACK_PACKAGING_INSTALL_PREFIX /opt/anypsm)
endif()
