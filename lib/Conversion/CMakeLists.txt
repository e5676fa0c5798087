qat_tablegen(Integer/IntegerInterface.td IntegerInterface.h.inc -gen-op-interface-decls)
qat_tablegen(Integer/IntegerInterface.td IntegerInterface.cpp.inc -gen-op-interface-defs)

qat_add_library(Conversion
  ConvertToFunc.cpp
  Integer/BlockLayers.cpp
  Integer/ConvertToInteger.cpp
  Integer/IntegerConverter.cpp
  Integer/IntegerModels.cpp
  Integer/LevelMatrix.cpp
  Integer/LinearForm.cpp
  Integer/ScaledLevels.cpp
  Integer/Weights.cpp
  Obstacles.cpp
  Passes.cpp

  LINK
  QatAnalysis
  QatDialect
  QatInterpreter
  QatNumerics
)
target_include_directories(QatConversion SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
