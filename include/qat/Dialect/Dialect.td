#ifndef QAT_DIALECT_DIALECT_TD
#define QAT_DIALECT_DIALECT_TD

include "mlir/IR/OpBase.td"

def Qat_Dialect : Dialect {
  let name = "qat";
  let summary = "TensorFlow graphs, quantizers and integer layers";
  let description = [{
    A model passes through four levels of this dialect:

    1. a `qat.graph` of `qat.node`s and typed quantizers, which holds all of a
       GraphDef;
    2. a `func.func` of typed, ranked and pure ops;
    3. the same function with layers on `!quant.uniform` tensors;
    4. the same function with its ops grouped into `qat.kernel`s.

    Signless integers are signed. Float arithmetic rounds after every
    operation and treats denormals as zero.
  }];
  let cppNamespace = "::mlir::qat";
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::quant::QuantDialect",
    "::mlir::tensor::TensorDialect"
  ];
  let hasConstantMaterializer = 1;
  let hasOperationAttrVerify = 1;
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = [{
    /// On a function's argument or result: the name of the graph's tensor.
    static constexpr ::llvm::StringLiteral kTensorNameAttr = "qat.name";

  private:
    void registerTypes();
    void registerAttributes();
    void registerGraphOps();
    void registerTensorOps();
    void registerSizeOps();
    void registerOrderOps();
    void registerQuantizerOps();
    void registerTrainingOps();
    void registerIntegerOps();
    void registerKernelOps();
    void registerAliases();
  }];
}

class Qat_Op<string mnemonic, list<Trait> traits = []>
    : Op<Qat_Dialect, mnemonic, traits>;

#endif // QAT_DIALECT_DIALECT_TD
