qat_add_library(Dialect
  Aliases.cpp
  Attributes.cpp
  Axes.cpp
  BlockOps.cpp
  Constants.cpp
  Dialect.cpp
  Graph.cpp
  GraphOps.cpp
  IntegerOps.cpp
  KernelOps.cpp
  LayerOps.cpp
  MovementOps.cpp
  Phases.cpp
  QuantizerAxes.cpp
  QuantizerOps.cpp
  QuantizerRules.cpp
  Samples.cpp
  Shapes.cpp
  SizeResolver.cpp
  TensorOps.cpp
  TrainingOps.cpp
  Types.cpp

  LINK QatSupport
)
