set(kernels LayerKernels.cpp MovementKernels.cpp PointwiseKernels.cpp)

qat_add_library(Interpreter
  BlockKernels.cpp
  EvaluateControlOps.cpp
  EvaluateOrderOps.cpp
  EvaluateQuantizers.cpp
  EvaluateSizeOps.cpp
  EvaluateTensorOps.cpp
  Folding.cpp
  Interpreter.cpp
  ${kernels}

  LINK QatNumerics
)
qat_always_optimize(${kernels})
