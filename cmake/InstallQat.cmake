# Installs the libraries, their headers and the package for find_package(Qat).

include(CMakePackageConfigHelpers)

get_property(libraries GLOBAL PROPERTY QAT_LIBRARIES)
install(TARGETS ${libraries} EXPORT QatTargets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/qat ${PROJECT_BINARY_DIR}/include/qat
  TYPE INCLUDE
  FILES_MATCHING PATTERN *.h PATTERN *.td PATTERN *.h.inc PATTERN CMakeFiles EXCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Qat)
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/QatConfig.cmake.in
  QatConfig.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(QatConfigVersion.cmake
  COMPATIBILITY SameMinorVersion)
install(EXPORT QatTargets NAMESPACE Qat:: DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/QatConfig.cmake
              ${PROJECT_BINARY_DIR}/QatConfigVersion.cmake
  DESTINATION ${package_dir})
