// The flags of one subcommand. Unlike LLVM's options they are not global.

#ifndef QAT_LIB_DRIVER_FLAGS_H
#define QAT_LIB_DRIVER_FLAGS_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"

#include <functional>
#include <string>
#include <vector>

namespace mlir::qat {

/// A flag is given as `--name=VALUE` or `--name VALUE`, with `-` or `_` between
/// the words of its name; one of a single letter as `-n VALUE`. Parsing stores
/// into the targets, so what they hold beforehand is the default.
class Flags {
public:
  using Handler = std::function<llvm::Error(StringRef value)>;

  struct Flag {
    std::string name;
    /// Empty for a switch.
    std::string valueName;
    std::string help;
    Handler handle;
    bool required = false;
    bool repeatable = false;
    bool given = false;
  };

  /// A required word that is no flag. Words are taken in order.
  void addPositional(StringRef name, StringRef help, std::string &target);

  // The reference lasts until the next flag is added; use it to set `required`.
  Flag &add(StringRef name, StringRef valueName, StringRef help,
            Handler handle);
  Flag &add(StringRef name, StringRef valueName, StringRef help,
            std::string &target);
  /// May be repeated.
  Flag &add(StringRef name, StringRef valueName, StringRef help,
            std::vector<std::string> &target);
  /// `--name`, `--name=true` or `--name=false`.
  Flag &addSwitch(StringRef name, StringRef help, bool &target);
  Flag &addReal(StringRef name, StringRef help, double &target, double least,
                double most);
  Flag &addChoice(StringRef name, StringRef help, std::string &target,
                  std::vector<std::string> choices);

  template <typename Integer>
  Flag &addInteger(StringRef name, StringRef help, Integer &target,
                   int64_t least, int64_t most) {
    return addIntegerImpl(name, help, least, most,
                          [&target](int64_t value) { target = value; });
  }

  llvm::Error parse(ArrayRef<StringRef> words);
  bool isGiven(StringRef name) const;

  /// The positional words and required flags, as in `MODEL -o FILE`.
  std::string getSynopsis() const;
  void printHelp(raw_ostream &os) const;

private:
  Flag &addIntegerImpl(StringRef name, StringRef help, int64_t least,
                       int64_t most, std::function<void(int64_t)> store);
  llvm::Error parseFlag(StringRef word, ArrayRef<StringRef> &rest);

  std::vector<Flag> positionals, flags;
};

} // namespace mlir::qat

#endif // QAT_LIB_DRIVER_FLAGS_H
