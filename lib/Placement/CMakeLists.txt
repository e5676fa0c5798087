qat_add_library(Placement
  Dataflow.cpp
  FullScheme.cpp
  InputsScheme.cpp
  LayerMatches.cpp
  LayersScheme.cpp
  Plan.cpp
  Roles.cpp
  TrainingGraph.cpp
  UpstreamRoles.cpp
  Widths.cpp

  LINK
  QatAnalysis
  QatDialect
)
