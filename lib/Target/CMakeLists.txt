qat_add_library(Target
  Compile.cpp
  Header.cpp
  Link.cpp
  MachineCode.cpp
  NativeModel.cpp

  LINK
  QatCodegen
  ${QAT_LLD_ELF}
  ${QAT_LLD_COMMON}
  ${QAT_ZSTD}
  ZLIB::ZLIB
  ${CMAKE_DL_LIBS}
)
