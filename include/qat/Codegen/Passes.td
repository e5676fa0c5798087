#ifndef QAT_CODEGEN_PASSES_TD
#define QAT_CODEGEN_PASSES_TD

include "mlir/Pass/PassBase.td"

def LegalizePass : Pass<"qat-legalize", "::mlir::ModuleOp"> {
  let summary = "Brings functions on tensors into the forms that have kernels";
  let description = [{
    Expands the quantizers that are left, computes halves in `f32`, and joins
    padding to the layer that follows. The stride of a 1x1 window moves to the
    layers before it, so that no unread pixel is computed. An op that still has
    no kernel is an error.

    If the samples of a dynamic batch never mix, the function comes to take a
    single one, and its old type stays in `qat.batch_type`. A function that is
    fused already does not change.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::qat::QatDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def FusePass : Pass<"qat-fuse", "::mlir::ModuleOp"> {
  let summary = "Groups the ops of legalized functions into kernels";
  let description = [{
    A reduction of the last axis whose result returns to its rows, as in a norm
    or a softmax, makes a kernel `by_rows` with the ops around it. Other
    chains of pointwise ops join each other, the layer or reduction before them,
    or the concatenation or padding after them. A `qat.dequantize` is repeated
    in each kernel that needs it. Constants, arithmetic on sizes and reshapes
    stay outside the kernels. So does a transpose, slice or broadcast whose
    users can all read it with strides. Attention's two integer products and
    its softmax are joined. A function that is fused already does
    not change.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::qat::QatDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def PlanMemoryPass : Pass<"qat-plan-memory", "::mlir::ModuleOp"> {
  let summary = "Gives each result of a kernel its buffer";
  let description = [{
    A tensor that is returned is computed straight into the caller's memory.
    Each other tensor of static size, the largest first, gets the lowest offset
    in the arena that is free for all of its life. Tensors of dynamic size share
    slots. A function whose kernels all have buffers does not change.
  }];
  let dependentDialects = ["::mlir::qat::QatDialect"];
}

def EmitKernelsPass : Pass<"qat-emit-kernels", "::mlir::ModuleOp"> {
  let summary = "Lowers planned kernels to affine and vector loops";
  let description = [{
    Packs the weights, and emits private functions for each kernel. A function
    `@f` becomes

    ```mlir
    func.func @f(%team: index, %thread: index, %threads: index,
                 %dims: memref<?xindex>, %arena: memref<?xi8>,
                 %own_arena: memref<?xi8>, %inputs..., %outputs...) -> i32
    func.func @f.measure(%dims: memref<?xindex>, %sizes: memref<?xindex>) -> i1
    ```

    Every thread of a team calls `@f`, which waits between kernels in the
    external function `@qat.barrier(%team, %threads)` and returns a status.
    `%dims` holds the dynamic sizes of the inputs. `@f.measure` tells whether
    they fit the function, and writes the arena's bytes, whether threads pay,
    and the sizes of the outputs.

    For a microcontroller the offsets in the arena are chosen again, so that a
    layer's result may overlap its input.
  }];
  let options = [
    Option<"triple", "target", "std::string", "\"\"",
           "The target triple; the host's by default">,
    Option<"cpu", "cpu", "std::string", "\"\"",
           "The CPU; the host's by default">,
    Option<"vectorize", "vectorize", "bool", "true",
           "Emit vector loops, not scalar ones">,
    Option<"profile", "profile", "bool", "false",
           "Count the time and the work of each kernel, on one thread">
  ];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::func::FuncDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::qat::QatDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect", "::mlir::vector::VectorDialect"
  ];
}

def ExpandQuantizersPass : Pass<"qat-expand-quantizers"> {
  let summary = "Rewrites the quantizers of functions into primitive ops";
  let description = [{
    Each quantizer becomes arithmetic on its range, which is folded if the range
    is constant, and a short pointwise chain on the data. What TensorFlow
    rejects is an error if it is constant, and a `qat.check` otherwise.
  }];
  let dependentDialects = ["::mlir::qat::QatDialect"];
}

def LowerQuantizersPass : Pass<"qat-lower-quantizers"> {
  let summary = "Lowers the quantizers of a function to upstream dialects";
  let description = [{
    For a function of upstream ops into which quantizers were inserted. Each
    becomes `linalg` ops on tensors, one for each operation, which
    `--linalg-fuse-elementwise-ops` joins; a run-time error is a `cf.assert`.
    Nothing of the qat dialect is left. The results are TensorFlow's bit for bit
    if the code runs with denormals flushed and is compiled without fast-math.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect", "::mlir::qat::QatDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def EmitCApiPass : Pass<"qat-emit-c-api", "::mlir::ModuleOp"> {
  let summary = "Puts the C API and its thread pool around a lowered function";
  let description = [{
    Adds `<prefix>_create`, `<prefix>_run` and the rest, and makes every other
    symbol private.
  }];
  let options = [
    Option<"prefix", "prefix", "std::string", "\"model\"",
           "Starts the name of every exported symbol">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"
  ];
}

def ConvertToLLVMPass : Pass<"qat-convert-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Converts lowered code to the LLVM dialect, for its target";
  let description = [{
    Is upstream's `convert-to-llvm`, except that `index` becomes as wide as the
    pointers of the target that the entry function names.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

def RenameApiPass : Pass<"qat-rename-api", "::mlir::ModuleOp"> {
  let summary = "Changes the prefix of a C API in the LLVM dialect";
  let options = [
    Option<"prefix", "prefix", "std::string", "\"model\"",
           "Starts the name of every exported symbol">
  ];
}

#endif // QAT_CODEGEN_PASSES_TD
