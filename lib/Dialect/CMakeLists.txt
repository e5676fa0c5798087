qat_add_library(Dialect
  Attributes.cpp
  Constants.cpp
  Dialect.cpp
  Graph.cpp
  GraphOps.cpp
  IntegerOps.cpp
  LayerOps.cpp
  MovementOps.cpp
  QuantizerOps.cpp
  QuantizerRules.cpp
  Shapes.cpp
  TensorOps.cpp
  TrainingOps.cpp
  Types.cpp

  LINK QatSupport
)
