qat_add_library(Conversion
  ConvertToFunc.cpp
  Obstacles.cpp
  Passes.cpp

  LINK
  QatAnalysis
  QatDialect
)
