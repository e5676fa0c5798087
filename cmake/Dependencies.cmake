# Finds what the build needs, and names all that is missing at once.

find_program(QAT_LLVM_CONFIG NAMES llvm-config-22 llvm-config)
if(QAT_LLVM_CONFIG)
  execute_process(COMMAND ${QAT_LLVM_CONFIG} --prefix
    OUTPUT_VARIABLE llvm_prefix OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()

find_package(MLIR 22.1 QUIET CONFIG HINTS ${llvm_prefix})
find_package(Eigen3 3.4 QUIET CONFIG)
find_package(Protobuf QUIET)
find_package(Snappy QUIET CONFIG)
find_package(ZLIB QUIET)
find_path(QAT_CRCUTIL crcutil/generic_crc.h)
find_program(QAT_TABLEGEN mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR})
find_library(QAT_LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIRS})
find_library(QAT_LLD_WASM lldWasm HINTS ${LLVM_LIBRARY_DIRS})
find_library(QAT_LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIRS})
find_library(QAT_ZSTD zstd)

set(missing)
macro(qat_require found packages)
  if(NOT ${found})
    string(APPEND missing " ${packages}")
  endif()
endmacro()
qat_require(MLIR_FOUND "libmlir-22-dev llvm-22-dev llvm-22-tools")
qat_require(QAT_TABLEGEN mlir-22-tools)
qat_require(QAT_LLD_ELF "liblld-22-dev lld-22")
qat_require(Eigen3_FOUND libeigen3-dev)
qat_require(Protobuf_FOUND libprotobuf-dev)
qat_require(Protobuf_PROTOC_EXECUTABLE protobuf-compiler)
qat_require(QAT_CRCUTIL libcrcutil-dev)
qat_require(Snappy_FOUND libsnappy-dev)
qat_require(ZLIB_FOUND zlib1g-dev)
qat_require(QAT_ZSTD libzstd-dev)
if(missing)
  message(FATAL_ERROR "Packages that the build needs are missing. On Debian 12:\n"
    "  apt-get install${missing}\n"
    "Elsewhere install their equivalents, and set MLIR_DIR to the folder that "
    "holds MLIRConfig.cmake.")
endif()
