add_library(QatPlugin MODULE Plugin.cpp)
qat_configure_target(QatPlugin)
target_link_libraries(QatPlugin PRIVATE Qat::Qat)
set_source_files_properties(Plugin.cpp PROPERTIES
  COMPILE_DEFINITIONS QAT_VERSION="${PROJECT_VERSION}")
set_target_properties(QatPlugin PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
install(TARGETS QatPlugin LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
