qat_add_library(Support
  Files.cpp
  Tensor.cpp
  TensorAttributes.cpp
)
