add_subdirectory(qat)
add_subdirectory(qat-op-table)
add_subdirectory(qat-opt)
add_subdirectory(qat-translate)
add_subdirectory(plugin)
add_subdirectory(wheel)

# The tools use the shared LLVM and MLIR that they were built against.
set_target_properties(qat qat-opt qat-translate PROPERTIES
  INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS qat qat-opt qat-translate)
