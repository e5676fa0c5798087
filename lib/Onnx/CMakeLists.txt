qat_add_library(Onnx
  Export.cpp
  Layers.cpp
  Movement.cpp
  Pointwise.cpp
  Values.cpp
  Writer.cpp

  LINK QatDialect QatInterpreter QatNumerics
)
qat_add_protos(QatOnnx onnx.proto)
