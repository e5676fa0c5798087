qat_add_library(Onnx
  Blocks.cpp
  Export.cpp
  Layers.cpp
  Movement.cpp
  Pointwise.cpp
  Quantizers.cpp
  Reductions.cpp
  Values.cpp
  Windows.cpp
  Writer.cpp

  LINK QatDialect QatInterpreter QatNumerics
)
qat_add_protos(QatOnnx onnx.proto)
