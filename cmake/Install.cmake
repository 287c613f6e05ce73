# Every path in the installed tree is relative, so it may be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/quantjit")

install(TARGETS quantjit EXPORT quantjit INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/quantjit TYPE INCLUDE)
install(FILES LICENSE THIRD_PARTY_NOTICES README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

install(EXPORT quantjit NAMESPACE quantjit:: FILE quantjit-config.cmake DESTINATION "${config_dir}")
write_basic_package_version_file(quantjit-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/quantjit-config-version.cmake" DESTINATION "${config_dir}")

file(RELATIVE_PATH pc_to_include "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
if(NOT BUILD_SHARED_LIBS)
  set(pc_static_libs "-lstdc++ -lm -lpthread -ldl")
endif()
configure_file(cmake/quantjit.pc.in quantjit.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/quantjit.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME "quantjit-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
  include(CPack)
endif()
