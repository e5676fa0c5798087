// Loops that only move the bytes of an element-wise op: the limit of the
// machine.

#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t Line __attribute__((vector_size(64)));

static inline Line load(const char *from) {
  Line line;
  memcpy(&line, from, sizeof line);
  return line;
}

// The barriers keep the compiler from merging this with an ordinary store.
static inline void stream(Line line, Line *to) {
  __asm__ volatile("" ::: "memory");
  __builtin_nontemporal_store(line, to);
  __asm__ volatile("" ::: "memory");
}

// Each step reads `reads` cache lines and writes `writes`, to an aligned `to`.
static inline void move(const char *from, Line *to, size_t steps, int reads,
                        int writes, int streams, int prefetches) {
  Line line = {0};
  for (size_t step = 0; step < steps; ++step) {
    for (int read = 0; read < reads; ++read, from += sizeof line) {
      if (prefetches)
        __builtin_prefetch(from + 2048);
      line ^= load(from);
    }
    for (int write = 0; write < writes; ++write, ++to)
      if (streams)
        stream(line, to);
      else
        *to = line;
  }
  if (writes == 0)
    *to = line;
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

// Bit 0 of `variant` asks for streaming stores, and bit 1 for prefetching.
#define DEFINE(reads, writes)                                                  \
  void move_##reads##_to_##writes(const char *from, Line *to, size_t bytes,    \
                                  int variant) {                               \
    size_t steps = bytes / sizeof(Line) / reads;                               \
    switch (variant) {                                                         \
    case 0:                                                                    \
      return move(from, to, steps, reads, writes, 0, 0);                       \
    case 1:                                                                    \
      return move(from, to, steps, reads, writes, 1, 0);                       \
    case 2:                                                                    \
      return move(from, to, steps, reads, writes, 0, 1);                       \
    default:                                                                   \
      return move(from, to, steps, reads, writes, 1, 1);                       \
    }                                                                          \
  }

// By the bytes of an element of the input and of the output.
DEFINE(4, 1)
DEFINE(1, 4)
DEFINE(4, 4)
DEFINE(4, 0)
