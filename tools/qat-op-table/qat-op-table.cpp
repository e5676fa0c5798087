// Prints the op table: the lists of docs/supported-ops.md, or with --rows every
// row as tab-separated text.

#include "qat/TensorFlow/ControlFlow.h"
#include "qat/TensorFlow/OpTable.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
struct Group {
  OpRole role;
  StringLiteral title;
};
} // namespace

static constexpr Group kGroups[] = {{OpRole::Layer, "Weighted layer"},
                                    {OpRole::Bias, "Bias"},
                                    {OpRole::Norm, "Batch norm"},
                                    {OpRole::Activation, "Clamp"},
                                    {OpRole::Sum, "Sum"},
                                    {OpRole::Product, "Product"},
                                    {OpRole::Average, "Average"},
                                    {OpRole::Pointwise, "Other pointwise"},
                                    {OpRole::Identity, "Identity"},
                                    {OpRole::Movement, "Data movement"},
                                    {OpRole::Join, "Join"},
                                    {OpRole::Shape, "Shape"},
                                    {OpRole::Quantizer, "Quantization"},
                                    {OpRole::Other, "Other"}};

static void printMarkdown(raw_ostream &os) {
  os << "| Role | Ops |\n|---|---|\n";
  for (const Group &group : kGroups) {
    os << "| " << group.title << " | ";
    llvm::ListSeparator separator;
    for (const OpRow *row : getOpRows())
      if (row->role == group.role &&
          (row->build || row->role == OpRole::Quantizer))
        os << separator << '`' << row->name << '`';
    os << " |\n";
  }
  os << "| Loops, branches and lists | ";
  llvm::ListSeparator separator;
  for (const OpRow *row : getOpRows())
    if (isFlowOp(row->name))
      os << separator << '`' << row->name << '`';
  os << " |\n";
}

int main(int argc, char **argv) {
  llvm::cl::opt<bool> rows("rows", llvm::cl::desc("Print every row in full"));
  llvm::cl::ParseCommandLineOptions(argc, argv, "qat op table\n");
  if (!rows) {
    printMarkdown(llvm::outs());
    return 0;
  }
  for (const OpRow *row : getOpRows())
    llvm::outs() << row->name << '\t' << row->operands << '\t' << row->outputs
                 << '\t' << (row->build ? "build" : "") << '\t'
                 << row->attributes << '\n';
  return 0;
}
