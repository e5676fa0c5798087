qat_add_library(Support
  Tensor.cpp
  TensorAttributes.cpp
)
