# The C++ unit tests. Without GoogleTest they are not built, and lit fails them.

find_package(GTest QUIET CONFIG)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

# qat_add_unit_test(<Name> <sources>... LINK <targets>...) builds <Name>Tests,
# which lit finds by that suffix. A test may include the private headers of lib.
function(qat_add_unit_test name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  if(NOT TARGET GTest::gmock_main)
    return()
  endif()
  add_executable(${name}Tests ${ARG_UNPARSED_ARGUMENTS})
  qat_configure_target(${name}Tests)
  target_include_directories(${name}Tests PRIVATE ${PROJECT_SOURCE_DIR}/lib)
  target_link_libraries(${name}Tests PRIVATE ${ARG_LINK} GTest::gmock_main)
  set_target_properties(${name}Tests PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/unit)
endfunction()

qat_add_unit_test(Support
  Support/FilesTest.cpp
  Support/TensorTest.cpp
  Support/TextTest.cpp

  LINK QatSupport
)

qat_add_unit_test(Calibration
  Calibration/FunctionTest.cpp

  LINK Qat::Qat
)

qat_add_unit_test(Numerics
  Numerics/GridTest.cpp
  Numerics/QuantizersTest.cpp

  LINK QatNumerics
)

qat_add_unit_test(Dialect
  Dialect/SamplesTest.cpp

  LINK QatDialect
)

qat_add_unit_test(Codegen
  Codegen/ArenaTest.cpp
  Codegen/FusionTest.cpp

  LINK QatCodegen
)
if(TARGET CodegenTests)
  target_include_directories(CodegenTests PRIVATE ${PROJECT_SOURCE_DIR}/lib/Codegen)
endif()
