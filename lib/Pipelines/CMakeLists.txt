qat_add_library(Pipelines
  Inference.cpp

  LINK QatConversion QatFormats QatTransforms
)
