qat_add_library(Placement
  Plan.cpp

  LINK
  QatDialect
)
