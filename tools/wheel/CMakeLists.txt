# The wheel's one executable, which holds all three tools and needs only the C
# library. It reuses the project's archives, and is built on request: target
# QatStaticTools.

add_executable(QatStaticTools EXCLUDE_FROM_ALL
  Main.cpp ../qat/qat.cpp ../qat-opt/qat-opt.cpp ../qat-translate/qat-translate.cpp)
qat_configure_target(QatStaticTools)
set_source_files_properties(../qat/qat.cpp PROPERTIES
  COMPILE_DEFINITIONS main=runQat)
set_source_files_properties(../qat-opt/qat-opt.cpp PROPERTIES
  COMPILE_DEFINITIONS main=runQatOpt)
set_source_files_properties(../qat-translate/qat-translate.cpp PROPERTIES
  COMPILE_DEFINITIONS "main=runQatTranslate;QAT_VERSION=\"${PROJECT_VERSION}\"")

# LLD starts every back end that LLVM has. Those that qat has no target for
# start as nothing, and so are not linked.
set(unused ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM unused AArch64 ARM RISCV WebAssembly X86)
set(stubs)
foreach(backend ${unused})
  foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
    string(APPEND stubs "void LLVMInitialize${backend}${part}(void) {}\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT Backends.c CONTENT "${stubs}")
add_library(QatWheelShims OBJECT EXCLUDE_FROM_ALL
  ${CMAKE_CURRENT_BINARY_DIR}/Backends.c)
target_link_libraries(QatStaticTools PRIVATE QatWheelShims)
include(OldGlibc.cmake)

# Upstream's targets would bring the shared LLVM along, so name files instead.
get_property(libraries GLOBAL PROPERTY QAT_LIBRARIES)
list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE own)
file(GLOB upstream ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
set(archives ${own} ${upstream} ${QAT_LLD_ELF} ${QAT_LLD_WASM} ${QAT_LLD_COMMON}
  -l:libprotobuf.a -l:libsnappy.a -l:libz.a -l:libzstd.a)
add_dependencies(QatStaticTools ${libraries})
target_link_libraries(QatStaticTools PRIVATE
  -Wl,--start-group ${archives} -Wl,--end-group ${CMAKE_DL_LIBS})
# Debian's LTO library refers to Polly, but the linker is never given bitcode.
target_link_options(QatStaticTools PRIVATE
  -Wl,--defsym=_Z18getPollyPluginInfov=0
  -Wl,--gc-sections,--strip-all,--as-needed -no-pie -pthread -static-libstdc++
  $<$<CXX_COMPILER_ID:Clang>:-fuse-ld=lld>)
set_target_properties(QatStaticTools PROPERTIES OUTPUT_NAME qat
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/static)
install(TARGETS QatStaticTools DESTINATION qat_mlir/bin
  COMPONENT Wheel EXCLUDE_FROM_ALL)
