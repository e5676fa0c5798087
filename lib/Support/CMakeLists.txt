qat_add_library(Support
  Diagnostics.cpp
  Files.cpp
  Tensor.cpp
  TensorAttributes.cpp
)
