qat_add_library(Placement
  Dataflow.cpp
  FullScheme.cpp
  Plan.cpp
  Roles.cpp
  UpstreamRoles.cpp
  Widths.cpp

  LINK
  QatDialect
)
