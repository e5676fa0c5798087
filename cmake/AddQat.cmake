# Helpers that declare the project's generated headers, libraries and tools.

add_custom_target(QatGeneratedHeaders)

# Every target compiles with the same flags, so one precompiled header serves
# them all.
function(qat_set_compile_options target)
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_include_directories(${target} SYSTEM PUBLIC
    $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
    "$<BUILD_INTERFACE:${LLVM_INCLUDE_DIRS};${MLIR_INCLUDE_DIRS}>")
  target_compile_features(${target} PUBLIC cxx_std_20)
  # The reference arithmetic rounds after every operation.
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
    -ffp-contract=off -fPIC
    $<$<BOOL:${QAT_ENABLE_ASSERTIONS}>:-UNDEBUG>
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
endfunction()

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(QatPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
qat_set_compile_options(QatPrecompiled)
target_precompile_headers(QatPrecompiled PRIVATE
  ${CMAKE_CURRENT_LIST_DIR}/Precompiled.h)

function(qat_configure_target target)
  qat_set_compile_options(${target})
  target_precompile_headers(${target} REUSE_FROM QatPrecompiled)
  add_dependencies(${target} QatGeneratedHeaders)
endfunction()

# qat_tablegen(<file.td> <output> <mlir-tblgen flags>...)
function(qat_tablegen source output)
  set(path ${CMAKE_CURRENT_BINARY_DIR}/${output})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${path}
    COMMAND mlir-tblgen ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}/include
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} --write-if-changed
            -o ${path} -d ${path}.d
    DEPENDS ${source}
    DEPFILE ${path}.d
    COMMENT "Generating ${output}")
  file(RELATIVE_PATH name ${PROJECT_BINARY_DIR} ${path})
  string(MAKE_C_IDENTIFIER ${name} name)
  add_custom_target(${name} DEPENDS ${path})
  add_dependencies(QatGeneratedHeaders ${name})
endfunction()

# qat_add_library(<Name> <sources>... [LINK <targets>...]) defines Qat<Name>.
function(qat_add_library name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_library(Qat${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  add_library(Qat::${name} ALIAS Qat${name})
  set_target_properties(Qat${name} PROPERTIES EXPORT_NAME ${name})
  qat_configure_target(Qat${name})
  target_link_libraries(Qat${name} PUBLIC ${ARG_LINK} MLIR LLVM)
  set_property(GLOBAL APPEND PROPERTY QAT_LIBRARIES Qat${name})
endfunction()

# qat_always_optimize(<sources>...) is for loops over whole tensors, which must
# be quick in a debug build too. Their flags rule out the precompiled header.
function(qat_always_optimize)
  if(NOT CMAKE_BUILD_TYPE MATCHES Rel)
    set_source_files_properties(${ARGN} PROPERTIES
      COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
  endif()
endfunction()

# qat_add_protos(<target> <file.proto>...) compiles private protobuf classes in.
function(qat_add_protos target)
  list(TRANSFORM ARGN REPLACE "proto$" pb.cc OUTPUT_VARIABLE sources)
  list(TRANSFORM ARGN REPLACE "proto$" pb.h OUTPUT_VARIABLE headers)
  add_custom_command(OUTPUT ${sources} ${headers}
    COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR}
            --cpp_out=${CMAKE_CURRENT_BINARY_DIR} ${ARGN}
    DEPENDS ${ARGN}
    COMMENT "Generating the protobuf classes of ${target}")
  target_sources(${target} PRIVATE ${sources} ${headers})
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${target} PRIVATE protobuf::libprotobuf)
  set_source_files_properties(${sources} PROPERTIES
    COMPILE_OPTIONS -w SKIP_PRECOMPILE_HEADERS ON)
endfunction()

# qat_add_tool(<name> <sources>...) links an executable to every library.
function(qat_add_tool name)
  add_executable(${name} ${ARGN})
  qat_configure_target(${name})
  target_link_libraries(${name} PRIVATE Qat::Qat)
endfunction()
