#include "qat/Numerics/FlushToZero.h"

#if defined(__x86_64__)
#include <xmmintrin.h>

/// MXCSR's "flush to zero" and "denormals are zero".
static constexpr uint64_t kFlushBits = 0x8040;
static uint64_t getControl() { return _mm_getcsr(); }
static void setControl(uint64_t bits) { _mm_setcsr(uint32_t(bits)); }

#elif defined(__aarch64__)

/// FPCR's FZ, which covers operands and results.
static constexpr uint64_t kFlushBits = 1 << 24;
static uint64_t getControl() {
  uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
static void setControl(uint64_t bits) {
  asm volatile("msr fpcr, %0" : : "r"(bits));
}

#else
#error "qat runs on x86-64 and AArch64 hosts"
#endif

using mlir::qat::FlushToZero;

FlushToZero::FlushToZero() : saved(getControl()) {
  setControl(saved | kFlushBits);
}

FlushToZero::~FlushToZero() { setControl(saved); }
