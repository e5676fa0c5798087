// GraphDef to `qat.graph` and back, losing nothing.

#ifndef QAT_FORMATS_GRAPHDEF_H
#define QAT_FORMATS_GRAPHDEF_H

#include "qat/Dialect/GraphOps.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::qat {

/// Imports a binary or text GraphDef as a module that holds one graph; null on
/// failure. Diagnostics call the bytes `fileName`.
OwningOpRef<ModuleOp> importGraphDef(StringRef bytes, MLIRContext *context,
                                     StringRef fileName = "graph");

enum class ProtoFormat { Binary, Text };

/// Writes a graph that holds only `qat.node`s. On failure nothing is written.
LogicalResult exportGraphDef(GraphOp graph, raw_ostream &os,
                             ProtoFormat format = ProtoFormat::Binary);

} // namespace mlir::qat

#endif // QAT_FORMATS_GRAPHDEF_H
