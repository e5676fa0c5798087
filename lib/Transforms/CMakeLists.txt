qat_add_library(Transforms
  Passes.cpp

  LINK
  QatDialect
)
