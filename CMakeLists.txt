cmake_minimum_required(VERSION 3.25)
# Hot loops are in generated code, so -O3 would only slow the build.
foreach(language C CXX)
  set(CMAKE_${language}_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "")
endforeach()
# pip names the compiler that built Python, but Clang builds this much faster.
if(SKBUILD AND NOT CMAKE_CXX_COMPILER)
  find_program(QAT_CLANG clang++-22)
  if(QAT_CLANG)
    set(CMAKE_CXX_COMPILER ${QAT_CLANG})
    set(CMAKE_C_COMPILER clang-22)
  endif()
endif()
project(Qat VERSION 0.1.0 LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

# scripts/package has built the wheel's tools already.
if(QAT_PREBUILT_TOOLS)
  install(PROGRAMS ${QAT_PREBUILT_TOOLS}/qat DESTINATION qat_mlir/bin COMPONENT Wheel)
  add_custom_target(QatStaticTools)
  return()
endif()

option(QAT_ENABLE_ASSERTIONS "Keep assertions in the project's own code" ON)
option(QAT_SANITIZE "Build with ASan and UBSan, and build the fuzzers" OFF)
option(QAT_ENABLE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

# Most of the time that a source takes goes to MLIR's templates, which a batch
# shares. So no two sources of a library may have a local name in common.
option(QAT_UNITY_BUILD "Compile sources in batches" ON)
set(CMAKE_UNITY_BUILD ${QAT_UNITY_BUILD})
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/Dependencies.cmake)

if(QAT_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -fsanitize=fuzzer-no-link)
  add_link_options(${sanitizers})
endif()

list(APPEND CMAKE_MODULE_PATH
  ${PROJECT_SOURCE_DIR}/cmake ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(GNUInstallDirs)
include(AddQat)

add_subdirectory(include/qat)
add_subdirectory(lib)
add_subdirectory(tools)
include(InstallQat)
if(QAT_ENABLE_TESTS)
  add_subdirectory(test)
endif()
