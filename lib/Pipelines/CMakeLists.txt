qat_add_library(Pipelines
  Compile.cpp
  Inference.cpp

  LINK QatCodegen QatConversion QatFormats QatTransforms
)
