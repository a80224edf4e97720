include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/slimgrad)
install(DIRECTORY include/slimgrad TYPE INCLUDE)
install(DIRECTORY src DESTINATION ${package_dir})
install(TARGETS slimgrad EXPORT slimgradTargets)
install(EXPORT slimgradTargets NAMESPACE slimgrad:: DESTINATION ${package_dir})

# An Eigen that had to be fetched is installed too, or the package would be of no use.
set(eigen_was_fetched FALSE)
if(eigen_SOURCE_DIR)
  set(eigen_was_fetched TRUE)
  install(DIRECTORY ${eigen_SOURCE_DIR}/Eigen DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/slimgrad-eigen)
  target_include_directories(slimgrad INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/slimgrad-eigen>)
endif()

configure_package_config_file(cmake/slimgradConfig.cmake.in slimgradConfig.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(slimgradConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES ${PROJECT_BINARY_DIR}/slimgradConfig.cmake ${PROJECT_BINARY_DIR}/slimgradConfigVersion.cmake
  cmake/slimgradCompiled.cmake cmake/slimgradCuda.cmake cmake/slimgradCudnn.cmake cmake/slimgradLm.cmake cmake/slimgradMpi.cmake DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_CONTACT "The slimgrad project")
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  include(CPack)
endif()
