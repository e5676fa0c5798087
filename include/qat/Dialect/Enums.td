#ifndef QAT_DIALECT_ENUMS_TD
#define QAT_DIALECT_ENUMS_TD

include "mlir/IR/EnumAttr.td"

class Qat_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::mlir::qat";
}

def Qat_UnaryKind : Qat_Enum<"UnaryKind",
    "function of one value", [
  I32EnumAttrCase<"Abs", 0, "abs">,
  I32EnumAttrCase<"Neg", 1, "neg">,
  I32EnumAttrCase<"Sign", 2, "sign">,
  I32EnumAttrCase<"Floor", 3, "floor">,
  I32EnumAttrCase<"Ceil", 4, "ceil">,
  I32EnumAttrCase<"Trunc", 5, "trunc">,
  I32EnumAttrCase<"RoundEven", 6, "round_even">,
  I32EnumAttrCase<"RoundAway", 7, "round_away">,
  I32EnumAttrCase<"Sqrt", 8, "sqrt">,
  I32EnumAttrCase<"Rsqrt", 9, "rsqrt">,
  I32EnumAttrCase<"Exp", 10, "exp">,
  I32EnumAttrCase<"Log", 11, "log">,
  I32EnumAttrCase<"Tanh", 12, "tanh">,
  I32EnumAttrCase<"Sigmoid", 13, "sigmoid">,
  I32EnumAttrCase<"Erf", 14, "erf">,
  I32EnumAttrCase<"Sin", 15, "sin">,
  I32EnumAttrCase<"Cos", 16, "cos">,
  I32EnumAttrCase<"LogicalNot", 17, "logical_not">
]>;

def Qat_BinaryKind : Qat_Enum<"BinaryKind",
    "function of two values", [
  I32EnumAttrCase<"Add", 0, "add">,
  I32EnumAttrCase<"Sub", 1, "sub">,
  I32EnumAttrCase<"Mul", 2, "mul">,
  I32EnumAttrCase<"Div", 3, "div">,
  I32EnumAttrCase<"FloorDiv", 4, "floor_div">,
  I32EnumAttrCase<"FloorMod", 5, "floor_mod">,
  I32EnumAttrCase<"Min", 6, "min">,
  I32EnumAttrCase<"Max", 7, "max">,
  I32EnumAttrCase<"Pow", 8, "pow">,
  I32EnumAttrCase<"LogicalAnd", 9, "logical_and">,
  I32EnumAttrCase<"LogicalOr", 10, "logical_or">,
  I32EnumAttrCase<"BitwiseAnd", 11, "bitwise_and">
]>;

def Qat_Predicate : Qat_Enum<"Predicate",
    "comparison", [
  I32EnumAttrCase<"Eq", 0, "eq">,
  I32EnumAttrCase<"Ne", 1, "ne">,
  I32EnumAttrCase<"Lt", 2, "lt">,
  I32EnumAttrCase<"Le", 3, "le">,
  I32EnumAttrCase<"Gt", 4, "gt">,
  I32EnumAttrCase<"Ge", 5, "ge">
]>;

def Qat_ReduceKind : Qat_Enum<"ReduceKind",
    "reduction", [
  I32EnumAttrCase<"Sum", 0, "sum">,
  I32EnumAttrCase<"Mean", 1, "mean">,
  I32EnumAttrCase<"Prod", 2, "prod">,
  I32EnumAttrCase<"Min", 3, "min">,
  I32EnumAttrCase<"Max", 4, "max">
]>;

def Qat_PoolKind : Qat_Enum<"PoolKind",
    "pooling", [
  I32EnumAttrCase<"Max", 0, "max">,
  I32EnumAttrCase<"Average", 1, "average">
]>;

def Qat_FakeQuantFormula : Qat_Enum<"FakeQuantFormula",
    "TensorFlow op whose arithmetic a quantizer has", [
  I32EnumAttrCase<"Args", 0, "args">,
  I32EnumAttrCase<"Vars", 1, "vars">,
  I32EnumAttrCase<"PerChannel", 2, "per_channel">,
  I32EnumAttrCase<"Qdq", 3, "qdq">
]>;

def Qat_QuantizeMode : Qat_Enum<"QuantizeMode",
    "mode of QuantizeV2 and Dequantize", [
  I32EnumAttrCase<"MinCombined", 0, "min_combined">,
  I32EnumAttrCase<"MinFirst", 1, "min_first">,
  I32EnumAttrCase<"Scaled", 2, "scaled">
]>;

def Qat_Rounding : Qat_Enum<"Rounding",
    "rule for ties", [
  I32EnumAttrCase<"HalfEven", 0, "half_even">,
  I32EnumAttrCase<"HalfUp", 1, "half_up">,
  I32EnumAttrCase<"HalfAway", 2, "half_away">
]>;

def Qat_UpdateRule : Qat_Enum<"UpdateRule",
    "way in which an observer follows a range", [
  I32EnumAttrCase<"Calibrate", 0, "calibrate">,
  I32EnumAttrCase<"Last", 1, "last">,
  I32EnumAttrCase<"Average", 2, "average">,
  I32EnumAttrCase<"Debiased", 3, "debiased">,
  I32EnumAttrCase<"Current", 4, "current">
]>;

def Qat_BufferKind : Qat_Enum<"BufferKind",
    "kind of memory", [
  I32EnumAttrCase<"Arena", 0, "arena">,
  I32EnumAttrCase<"Slot", 1, "slot">,
  I32EnumAttrCase<"Output", 2, "output">
]>;

#endif // QAT_DIALECT_ENUMS_TD
