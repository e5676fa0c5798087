# The runtime's source is compiled into the library as strings.
set(runtime "#pragma once\nnamespace mlir::qat {\n")
foreach(part Api Pool Alone Clock X86 AArch64 RiscV CortexMFpu NoFloatMode)
  file(READ Runtime/${part}.mlir text)
  string(APPEND runtime
    "inline constexpr const char *k${part}Source = R\"mlir(${text})mlir\";\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
    Runtime/${part}.mlir)
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/qat/Codegen/Runtime.inc
  CONTENT "@runtime@}\n" @ONLY)

qat_tablegen(Interfaces.td CodegenInterfaces.h.inc -gen-op-interface-decls)
qat_tablegen(Interfaces.td CodegenInterfaces.cpp.inc -gen-op-interface-defs)

qat_add_library(Codegen
  ConvertToLLVM.cpp
  Emit/Arithmetic.cpp
  Emit/Control.cpp
  Emit/Conversions.cpp
  Emit/Division.cpp
  Emit/ElementModels.cpp
  Emit/MathFunctions.cpp
  Emit/Pointwise.cpp
  Emit/SoftFloat.cpp
  Emit/Table.cpp
  Emit/Vectors.cpp
  EmitCApi.cpp
  EmitKernels.cpp
  EntryPoint.cpp
  Kernels/Assemble.cpp
  Kernels/CodeProduct.cpp
  Kernels/Control.cpp
  Kernels/Counting.cpp
  Kernels/Depthwise.cpp
  Kernels/DotProduct.cpp
  Kernels/FixedPoint.cpp
  Kernels/Gather.cpp
  Kernels/Gemm.cpp
  Kernels/GemmOutliers.cpp
  Kernels/GemmPanels.cpp
  Kernels/GemmPlan.cpp
  Kernels/GemmRegions.cpp
  Kernels/GemmSteps.cpp
  Kernels/Kernels.cpp
  Kernels/Lookup.cpp
  Kernels/Map.cpp
  Kernels/MapRun.cpp
  Kernels/MinMax.cpp
  Kernels/OpenProduct.cpp
  Kernels/PackedMatrix.cpp
  Kernels/PackedProduct.cpp
  Kernels/Patches.cpp
  Kernels/Ranking.cpp
  Kernels/Reduce.cpp
  Kernels/Rows.cpp
  Kernels/SmallDepthwise.cpp
  Kernels/SmallProduct.cpp
  Kernels/Window.cpp
  Kernels/WindowSides.cpp
  Kernels/Winograd.cpp
  Kernels/WinogradPlan.cpp
  Passes.cpp
  Pipeline.cpp
  Plan/Arena.cpp
  Plan/Attention.cpp
  Plan/Contract.cpp
  Plan/Fuse.cpp
  Plan/Fusion.cpp
  Plan/Hoist.cpp
  Plan/Legalize.cpp
  Plan/Overflow.cpp
  Plan/PlanMemory.cpp
  Plan/Rows.cpp
  Plan/Samples.cpp
  Plan/Schedule.cpp
  Plan/Sizes.cpp
  Plan/Strides.cpp
  Plan/Sweeps.cpp
  Plan/Ties.cpp
  Profiler.cpp
  Program.cpp
  ProgramControl.cpp
  ProgramSizes.cpp
  Quantizers/ExpandQuantizers.cpp
  Quantizers/LowerQuantizers.cpp
  Quantizers/TensorExpression.cpp
  RenameApi.cpp
  Scratch.cpp
  Targets/AArch64.cpp
  Targets/CortexM.cpp
  Targets/CortexMTiles.cpp
  Targets/InstructionSet.cpp
  Targets/Linux.cpp
  Targets/RiscV.cpp
  Targets/TargetInfo.cpp
  Targets/WebAssembly.cpp
  Targets/X86.cpp
  Targets/X86Instructions.cpp

  LINK
  QatDialect
  QatInterpreter
)
target_include_directories(QatCodegen PRIVATE .)
target_include_directories(QatCodegen SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
