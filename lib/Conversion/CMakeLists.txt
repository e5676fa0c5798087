qat_add_library(Conversion
  ConvertToFunc.cpp
  Integer/ConvertToInteger.cpp
  Integer/LinearForm.cpp
  Integer/Weights.cpp
  Obstacles.cpp
  Passes.cpp

  LINK
  QatAnalysis
  QatDialect
  QatInterpreter
  QatNumerics
)
