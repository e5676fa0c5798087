qat_add_library(Conversion
  Passes.cpp

  LINK
  QatDialect
)
