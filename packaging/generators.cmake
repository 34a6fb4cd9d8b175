# CPack reads this for each kind of package.  The .deb and the .rpm keep out of the directories that
# the loader and the compiler search, where the system's libpsm2 is.
if(CPACK_GENERATOR MATCHES "^(DEB|RPM)$")
  set(CPACK_PACKAGING_INSTALL_PREFIX /opt/anypsm)
endif()

# CPack has no setting by which to leave a package out of the dependencies that it finds.
set(SHLIBDEPS_EXECUTABLE dpkg-shlibdeps -xlibfabric1)
