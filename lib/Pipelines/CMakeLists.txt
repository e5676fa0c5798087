qat_add_library(Pipelines
  Boundary.cpp
  Compile.cpp
  Inference.cpp
  PrintPhase.cpp
  Registration.cpp
  VerifyPhase.cpp

  LINK QatCodegen QatConversion QatFormats QatTransforms
)
