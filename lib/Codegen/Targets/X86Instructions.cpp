// The instructions of x86-64 that kernels use, from SSE2 to AVX-512.

#include "Emit/Emitter.h"
#include "Targets/Targets.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::qat;

namespace {
class X86Instructions : public InstructionSet {
public:
  explicit X86Instructions(ArrayRef<CpuFeature> features) {
    for (const CpuFeature &feature : features)
      names.insert(feature.name);
  }

  SmallVector<DotInstruction> getDotInstructions() const override;
  bool hasMultiplyAdd(ScalarType type) const override {
    return isFloat(type) && has("fma");
  }

  Value emitRoundEven(Emitter &e, Value input) const override {
    return has("sse4.1") ? InstructionSet::emitRoundEven(e, input)
                         : emitRoundEvenByAdding(e, input);
  }
  Value emitRoundToInt(Emitter &e, Value input) const override;
  bool hasSaturatingPack(int64_t lanes) const override { return lanes > 1; }
  Value emitSaturate(Emitter &e, Value input, bool isUnsigned) const override;
  bool hasNarrowOrZero(int64_t lanes) const override { return lanes > 1; }
  Value emitNarrowOrZero(Emitter &e, Value input, bool truncates,
                         ScalarType to) const override;

  Lookup getLookup() const override {
    return has("avx512vbmi") ? Lookup::Fast
           : has("ssse3")    ? Lookup::Slow
                             : Lookup::LaneByLane;
  }
  Value emitLookup(Emitter &e, ArrayRef<int8_t> entries,
                   Value indices) const override;
  bool shufflesWithin128Bits() const override { return true; }

  bool hasMasks() const override { return has("avx512bw"); }
  bool hasStreamingStores() const override { return true; }
  void emitStreamFence(Emitter &e) const override {
    LLVM::CallIntrinsicOp::create(e, e.getStringAttr("llvm.x86.sse.sfence"),
                                  ValueRange());
  }

private:
  bool has(StringRef feature) const { return names.contains(feature); }

  llvm::StringSet<> names;
};
} // namespace

std::unique_ptr<InstructionSet>
qat::createX86Instructions(ArrayRef<CpuFeature> features) {
  return std::make_unique<X86Instructions>(features);
}

// Products.

static int64_t getRegisterBits(Value vector) {
  return getLaneCount(vector) *
         getElementTypeOrSelf(vector).getIntOrFloatBitWidth();
}

/// Calls the 128-, 256- or 512-bit form of an instruction that sums pairs.
static Value emitPairSums(Emitter &e, ArrayRef<StringLiteral> forms, Value lhs,
                          Value rhs) {
  unsigned bits = getElementTypeOrSelf(lhs).getIntOrFloatBitWidth();
  Type type =
      e.getVectorType(e.getIntegerType(2 * bits), getLaneCount(lhs) / 2);
  return e.callIntrinsic("x86." + forms[getRegisterBits(lhs) / 256], type,
                         {lhs, rhs});
}

static Value emitPmaddwd(Emitter &e, Value sums, Value lhs, Value rhs) {
  static constexpr StringLiteral kForms[] = {"sse2.pmadd.wd", "avx2.pmadd.wd",
                                             "avx512.pmaddw.d.512"};
  return e.emit<arith::AddIOp>(sums, emitPairSums(e, kForms, lhs, rhs));
}

static Value emitPmaddubsw(Emitter &e, Value operands, Value weights) {
  static constexpr StringLiteral kForms[] = {
      "ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"};
  return emitPairSums(e, kForms, operands, weights);
}

static Value emitAddPairs(Emitter &e, Value sums, Value narrowSums) {
  return emitPmaddwd(e, sums, narrowSums, e.getInt(narrowSums.getType(), 1));
}

static Value emitVpdpbusd(Emitter &e, Value sums, Value lhs, Value rhs) {
  return e.callIntrinsic("x86.avx512.vpdpbusd." + Twine(getRegisterBits(sums)),
                         sums.getType(), {sums, lhs, rhs});
}

static Value emitVpdpwssd(Emitter &e, Value sums, Value lhs, Value rhs) {
  return e.callIntrinsic("x86.avx512.vpdpwssd." + Twine(getRegisterBits(sums)),
                         sums.getType(), {sums, lhs, rhs});
}

SmallVector<DotInstruction> X86Instructions::getDotInstructions() const {
  DotInstruction bytes{4, ScalarType::U8, ScalarType::I8};
  DotInstruction words{2, ScalarType::I16, ScalarType::I16};
  if (has("avx512vnni") || has("avxvnni")) {
    bytes.emitStep = emitVpdpbusd;
    words.emitStep = emitVpdpwssd;
    bytes.accumulatesInPlace = words.accumulatesInPlace = true;
    bytes.leavesUnitsIdle = true;
    return {bytes, words};
  }
  words.emitStep = emitPmaddwd;
  if (!has("ssse3"))
    return {words};
  bytes.emitNarrowPairs = emitPmaddubsw;
  bytes.emitWiden = emitAddPairs;
  return {bytes, words};
}

// Rounding and conversions.

/// Cuts a vector of 32-bit elements into registers.
static SmallVector<Value> splitIntoRegisters(Emitter &e, Value input) {
  int64_t lanes = getLaneCount(input);
  int64_t width =
      std::clamp<int64_t>(llvm::PowerOf2Ceil(lanes), 4, e.target.getLanes());
  SmallVector<Value> registers;
  for (int64_t first = 0; first < lanes; first += width)
    registers.push_back(e.slice(input, first, width));
  return registers;
}

static Value emitRegisterToInt(Emitter &e, Value input, bool truncates) {
  std::string name = truncates ? "cvtt" : "cvt";
  Type type = e.getTypeLike(input, e.getI32Type());
  int64_t lanes = getLaneCount(input);
  if (lanes < 16)
    return e.callIntrinsic(lanes == 4 ? "x86.sse2." + name + "ps2dq"
                                      : "x86.avx." + name + ".ps2dq.256",
                           type, input);
  constexpr int64_t kCurrentRounding = 4;
  return e.callIntrinsic("x86.avx512.mask." + name + "ps2dq.512", type,
                         {input, e.getInt(type, 0),
                          e.getInt(e.getI16Type(), -1),
                          e.getInt(e.getI32Type(), kCurrentRounding)});
}

static Value emitVectorToInt(Emitter &e, Value input, bool truncates) {
  SmallVector<Value> registers = splitIntoRegisters(e, input);
  for (Value &part : registers)
    part = emitRegisterToInt(e, part, truncates);
  return e.slice(e.concat(registers), 0, getLaneCount(input));
}

/// Packs two registers into one of half as wide elements, 128 bits at a time.
static Value emitPack(Emitter &e, StringRef instruction, Value first,
                      Value second) {
  unsigned bits = getElementTypeOrSelf(first).getIntOrFloatBitWidth();
  int64_t lanes = getLaneCount(first);
  int64_t total = bits * lanes;
  StringRef family = total == 128   ? "sse2."
                     : total == 256 ? "avx2."
                                    : "avx512.";
  StringRef suffix = total == 128 ? ".128" : total == 256 ? "" : ".512";
  return e.callIntrinsic("x86." + family + instruction + suffix,
                         e.getVectorType(e.getIntegerType(bits / 2), 2 * lanes),
                         {first, second});
}

/// Narrows `i32` to `i16`, saturating, and on to bytes by `packWords`.
static Value emitPackToBytes(Emitter &e, Value input,
                             function_ref<Value(Value, Value)> packWords) {
  SmallVector<Value> registers = splitIntoRegisters(e, input);
  int64_t width = getLaneCount(registers.front());
  SmallVector<Value> packed;
  for (size_t first = 0; first < registers.size(); first += 4) {
    auto at = [&](size_t index) {
      return registers[std::min(first + index, registers.size() - 1)];
    };
    Value low = emitPack(e, "packssdw", at(0), at(1));
    Value high = first + 2 < registers.size()
                     ? emitPack(e, "packssdw", at(2), at(3))
                     : low;
    Value bytes = packWords(low, high);
    // The packs interleave their sources; one permutation restores the order.
    Value quads = e.bitcast(bytes, e.getI32Type());
    int64_t perRegister = width / 4;
    quads = e.shuffle(quads, quads, width, [&](int64_t quad) {
      return quad % perRegister * 4 + quad / perRegister;
    });
    packed.push_back(e.bitcast(quads, e.getI8Type()));
  }
  return e.slice(e.concat(packed), 0, getLaneCount(input));
}

Value X86Instructions::emitRoundToInt(Emitter &e, Value input) const {
  if (getLaneCount(input) == 1)
    return InstructionSet::emitRoundToInt(e, input);
  return emitVectorToInt(e, input, /*truncates=*/false);
}

Value X86Instructions::emitSaturate(Emitter &e, Value input,
                                    bool isUnsigned) const {
  return emitPackToBytes(e, input, [&](Value low, Value high) {
    return emitPack(e, isUnsigned ? "packuswb" : "packsswb", low, high);
  });
}

Value X86Instructions::emitNarrowOrZero(Emitter &e, Value input, bool truncates,
                                        ScalarType to) const {
  // What does not fit becomes INT32_MIN, whose low bits are zero.
  Value whole = emitVectorToInt(e, input, truncates);
  if (getByteSize(to) == 2)
    return e.resize(whole, 16, isUnsigned(to));
  return emitPackToBytes(e, whole, [&](Value low, Value high) {
    Value mask = e.getInt(low.getType(), 0xff);
    low = e.emit<arith::AndIOp>(low, mask);
    return emitPack(e, "packuswb", low, e.emit<arith::AndIOp>(high, mask));
  });
}

// Tables.

static Value emitVbmiLookup(Emitter &e, ArrayRef<int8_t> entries,
                            Value indices) {
  Type type = indices.getType();
  auto lookUpHalf = [&](int64_t first) {
    return e.callIntrinsic("x86.avx512.vpermi2var.qi.512", type,
                           {emitTableEntries(e, entries, first, 64, 64),
                            indices,
                            emitTableEntries(e, entries, first + 64, 64, 64)});
  };
  Value low = lookUpHalf(0), high = lookUpHalf(128);
  Value isHigh = e.emit<arith::CmpIOp>(arith::CmpIPredicate::slt, indices,
                                       e.getInt(type, 0));
  return e.emit<arith::SelectOp>(isHigh, high, low);
}

/// Finds the pair of entries around each of 32 words, by their bits 1 to 7, and
/// gives the entry in the low byte.
static Value emitWordLookup(Emitter &e, ArrayRef<int8_t> entries, Value words) {
  Type type = words.getType();
  auto constant = [&](int64_t value) { return e.getInt(type, value); };
  Value pair = e.emit<arith::ShRUIOp>(words, constant(1));
  auto lookUpHalf = [&](int64_t first) {
    auto getPairs = [&](int64_t from) {
      return e.bitcast(emitTableEntries(e, entries, from, 64, 64),
                       e.getI16Type());
    };
    return e.callIntrinsic("x86.avx512.vpermi2var.hi.512", type,
                           {getPairs(first), pair, getPairs(first + 64)});
  };
  auto hasBit = [&](int64_t bit) {
    return e.emit<arith::CmpIOp>(arith::CmpIPredicate::ne,
                                 e.emit<arith::AndIOp>(words, constant(bit)),
                                 constant(0));
  };
  Value low = lookUpHalf(0), high = lookUpHalf(128);
  Value found = e.emit<arith::SelectOp>(hasBit(128), high, low);
  Value upper = e.emit<arith::ShRUIOp>(found, constant(8));
  return e.emit<arith::SelectOp>(hasBit(1), upper, found);
}

static Value emitLookupByWords(Emitter &e, ArrayRef<int8_t> entries,
                               Value indices) {
  if (getLaneCount(indices) == 32)
    return e.resize(emitWordLookup(e, entries, e.resize(indices, 16, true)), 8,
                    true);
  Value words = e.bitcast(indices, e.getI16Type());
  Value eight = e.getInt(words.getType(), 8);
  Value even = e.emit<arith::AndIOp>(emitWordLookup(e, entries, words),
                                     e.getInt(words.getType(), 0xff));
  Value odd = emitWordLookup(e, entries, e.emit<arith::ShRUIOp>(words, eight));
  return e.bitcast(
      e.emit<arith::OrIOp>(even, e.emit<arith::ShLIOp>(odd, eight)),
      e.getI8Type());
}

static Value emitPshufb(Emitter &e, Value table, Value indices) {
  static constexpr StringLiteral kForms[] = {
      "ssse3.pshuf.b.128", "avx2.pshuf.b", "avx512.pshuf.b.512"};
  return e.callIntrinsic("x86." + kForms[getRegisterBits(indices) / 256],
                         indices.getType(), {table, indices});
}

/// `pshufb` reads 16 entries, or gives zero for a negative index. So within a
/// half of the table, an index collects the changes of the rows up to its own.
/// Each 128 bits of `indices` read the half that starts at one of `halves`.
static Value emitHalfLookup(Emitter &e, ArrayRef<int8_t> entries, Value indices,
                            ArrayRef<int64_t> halves) {
  Type type = indices.getType();
  int64_t lanes = getLaneCount(indices);
  indices = e.emit<arith::AndIOp>(indices, e.getInt(type, 127));
  Value result = e.getInt(type, 0);
  for (int64_t row = 0; row < 128; row += 16) {
    SmallVector<int8_t> changes;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      int64_t at = halves[lane / 16 % halves.size()] + row + lane % 16;
      changes.push_back(int8_t(entries[at] ^ (row ? entries[at - 16] : 0)));
    }
    Value found =
        emitPshufb(e, emitTableEntries(e, changes, 0, lanes, lanes),
                   e.emit<arith::SubIOp>(indices, e.getInt(type, row)));
    result = e.emit<arith::XOrIOp>(result, found);
  }
  return result;
}

Value X86Instructions::emitLookup(Emitter &e, ArrayRef<int8_t> entries,
                                  Value indices) const {
  int64_t lanes = getLaneCount(indices);
  if (entries.size() == 16)
    return emitPshufb(e, emitTableEntries(e, entries, 0, 16, lanes), indices);
  if (has("avx512vbmi"))
    return e.slice(emitVbmiLookup(e, entries, e.slice(indices, 0, 64)), 0,
                   lanes);
  if (has("avx512bw"))
    return emitLookupByWords(e, entries, indices);
  Value low, high;
  if (lanes < e.target.vectorBytes) {
    Value both =
        emitHalfLookup(e, entries, e.concat({indices, indices}), {0, 128});
    low = e.slice(both, 0, lanes);
    high = e.slice(both, lanes, lanes);
  } else {
    low = emitHalfLookup(e, entries, indices, {0});
    high = emitHalfLookup(e, entries, indices, {128});
  }
  Value isHigh = e.emit<arith::CmpIOp>(arith::CmpIPredicate::slt, indices,
                                       e.getInt(indices.getType(), 0));
  return e.emit<arith::SelectOp>(isHigh, high, low);
}
