qat_add_library(Dialect
  Aliases.cpp
  Attributes.cpp
  Constants.cpp
  Dialect.cpp
  Graph.cpp
  GraphOps.cpp
  IntegerOps.cpp
  KernelOps.cpp
  LayerOps.cpp
  MovementOps.cpp
  Phases.cpp
  QuantizerOps.cpp
  QuantizerRules.cpp
  Shapes.cpp
  TensorOps.cpp
  TrainingOps.cpp
  Types.cpp

  LINK QatSupport
)
