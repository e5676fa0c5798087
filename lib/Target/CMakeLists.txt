# The loader's source is compiled into the library as a string.
file(READ Loader.mjs loader)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Loader.mjs)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/qat/Target/Loader.inc
  CONTENT "constexpr const char *kLoaderSource = R\"js(@loader@)js\";\n" @ONLY)

qat_add_library(Target
  Compile.cpp
  Dispatch.cpp
  Footprint.cpp
  Header.cpp
  Link.cpp
  Loader.cpp
  MachineCode.cpp
  NativeModel.cpp
  Profile.cpp

  LINK
  QatCodegen
  ${QAT_LLD_ELF}
  ${QAT_LLD_WASM}
  ${QAT_LLD_COMMON}
  ${QAT_ZSTD}
  ZLIB::ZLIB
  ${CMAKE_DL_LIBS}
)
