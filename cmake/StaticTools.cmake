# The wheel's copies of the tools, which need only the C and C++ libraries. They
# reuse the project's archives, and are built on request: target QatStaticTools.

function(qat_add_static_tools)
  # Upstream's targets would bring the shared LLVM along, so name files instead.
  get_property(libraries GLOBAL PROPERTY QAT_LIBRARIES)
  list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE own)
  file(GLOB upstream ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
  set(archives ${own} ${upstream} ${QAT_LLD_ELF} ${QAT_LLD_WASM} ${QAT_LLD_COMMON}
    -l:libprotobuf.a -l:libsnappy.a -l:libz.a -l:libzstd.a)

  add_custom_target(QatStaticTools)
  foreach(tool ${ARGN})
    add_executable(${tool}-static EXCLUDE_FROM_ALL $<TARGET_OBJECTS:${tool}>)
    add_dependencies(${tool}-static ${libraries})
    add_dependencies(QatStaticTools ${tool}-static)
    target_link_libraries(${tool}-static PRIVATE
      -Wl,--start-group ${archives} -Wl,--end-group ${CMAKE_DL_LIBS})
    # Debian's LTO library refers to Polly, but the linker is never given bitcode.
    target_link_options(${tool}-static PRIVATE
      -Wl,--defsym=_Z18getPollyPluginInfov=0
      -Wl,--gc-sections,--strip-all,--as-needed -pthread
      $<$<CXX_COMPILER_ID:Clang>:-fuse-ld=lld>)
    set_target_properties(${tool}-static PROPERTIES OUTPUT_NAME ${tool}
      LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/static)
    install(TARGETS ${tool}-static DESTINATION qat_mlir/bin
      COMPONENT Wheel EXCLUDE_FROM_ALL)
  endforeach()
endfunction()
