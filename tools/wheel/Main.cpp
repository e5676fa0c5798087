// Becomes the tool whose name it is run under, so that a wheel holds LLVM once.

#include "llvm/Support/Path.h"

int runQat(int argc, char **argv);
int runQatOpt(int argc, char **argv);
int runQatTranslate(int argc, char **argv);

int main(int argc, char **argv) {
  llvm::StringRef name = llvm::sys::path::filename(argc > 0 ? argv[0] : "");
  if (name == "qat-opt")
    return runQatOpt(argc, argv);
  if (name == "qat-translate")
    return runQatTranslate(argc, argv);
  return runQat(argc, argv);
}
