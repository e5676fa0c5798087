qat_add_library(Placement
  Blocks.cpp
  Dataflow.cpp
  FullScheme.cpp
  Plan.cpp
  QuantizerBuilder.cpp
  Roles.cpp
  RuntimeScales.cpp
  Tables.cpp
  TensorMaker.cpp
  UpstreamRoles.cpp
  Widths.cpp

  LINK
  QatDialect
)
qat_always_optimize(Blocks.cpp Tables.cpp)
