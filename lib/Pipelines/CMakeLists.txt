qat_add_library(Pipelines
  Boundary.cpp
  Compile.cpp
  Inference.cpp

  LINK QatCodegen QatConversion QatFormats QatTransforms
)
