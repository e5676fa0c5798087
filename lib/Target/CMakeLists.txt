find_library(QAT_LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)
find_library(QAT_LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)
find_package(ZLIB REQUIRED)
find_library(QAT_ZSTD zstd REQUIRED)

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
