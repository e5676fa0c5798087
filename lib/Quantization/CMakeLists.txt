qat_tablegen(ToInteger/IntegerInterface.td IntegerInterface.h.inc -gen-op-interface-decls)
qat_tablegen(ToInteger/IntegerInterface.td IntegerInterface.cpp.inc -gen-op-interface-defs)

qat_add_library(Quantization
  CalibrationModel.cpp
  FunctionModel.cpp
  Passes.cpp
  Placement/Blocks.cpp
  Placement/Dataflow.cpp
  Placement/FullScheme.cpp
  Placement/Plan.cpp
  Placement/QuantizerBuilder.cpp
  Placement/Roles.cpp
  Placement/RuntimeScales.cpp
  Placement/Tables.cpp
  Placement/TensorMaker.cpp
  Placement/UpstreamRoles.cpp
  Placement/Widths.cpp
  Statistics/Ranges.cpp
  Statistics/Statistics.cpp
  ToInteger/BlockLayers.cpp
  ToInteger/ConvertToInteger.cpp
  ToInteger/IntegerConverter.cpp
  ToInteger/IntegerModels.cpp
  ToInteger/LevelMatrix.cpp
  ToInteger/LinearForm.cpp
  ToInteger/ScaledLevels.cpp
  ToInteger/Weights.cpp

  LINK QatDialect QatInterpreter QatNumerics
)
target_include_directories(QatQuantization SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
qat_always_optimize(
  Placement/Blocks.cpp Placement/Tables.cpp Statistics/Ranges.cpp Statistics/Statistics.cpp)
