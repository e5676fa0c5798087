qat_add_library(Pipelines
  Batches.cpp
  Boundary.cpp
  Compile.cpp
  Inference.cpp
  PrintPhase.cpp
  Registration.cpp
  Run.cpp
  VerifyPhase.cpp

  LINK QatCodegen QatTensorFlow QatFormats QatTarget QatTransforms
)
