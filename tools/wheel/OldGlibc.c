// What LLVM and the C++ library take from glibc that version 2.28 lacks, in
// terms of what it has. The system's headers declare these in their own ways,
// so none is included.

// NOLINTBEGIN(readability-identifier-naming)

#include <stddef.h>

#define QAT_JUMP(name, version)                                                \
  __asm__(".pushsection .text." #name ",\"ax\",@progbits\n"                    \
          ".globl " #name "\n.hidden " #name "\n"                              \
          ".symver qat_old_" #name ", " version "\n" #name ":\n"               \
          "jmp qat_old_" #name "@PLT\n.popsection")
#include "OldVersions.inc"

#define QAT_OLD(name, version)                                                 \
  __asm__(".symver qat_old" #name ", " #name "@GLIBC_" version)

QAT_OLD(__xstat, "2.2.5");
QAT_OLD(__lxstat, "2.2.5");
QAT_OLD(__fxstat, "2.2.5");
int qat_old__xstat(int layout, const char *path, void *status);
int qat_old__lxstat(int layout, const char *path, void *status);
int qat_old__fxstat(int layout, int file, void *status);

/// The layout of `struct stat` on x86-64.
enum { kLayout = 1 };

int stat(const char *path, void *status) {
  return qat_old__xstat(kLayout, path, status);
}
int lstat(const char *path, void *status) {
  return qat_old__lxstat(kLayout, path, status);
}
int fstat(int file, void *status) {
  return qat_old__fxstat(kLayout, file, status);
}
int fstat64(int file, void *status) { return fstat(file, status); }

/// Zero is always safe: it says that there may be other threads.
char __libc_single_threaded = 0;

int getentropy(void *buffer, size_t size);
_Noreturn void abort(void);

unsigned arc4random(void) {
  unsigned value = 0;
  if (getentropy(&value, sizeof value))
    abort();
  return value;
}

/// LLVM's timers read this, for a column that they leave out if it is zero.
struct Usage {
  size_t fields[10];
};
struct Usage mallinfo2(void) { return (struct Usage){0}; }

typedef void (*Constructor)(int, char **, char **);
extern const Constructor __init_array_start[], __init_array_end[];

static void construct(int argc, char **argv, char **environment) {
  for (const Constructor *next = __init_array_start; next != __init_array_end;
       ++next)
    (*next)(argc, argv, environment);
}

QAT_OLD(__libc_start_main, "2.2.5");
int qat_old__libc_start_main(void *main, int argc, char **argv,
                             Constructor init, void *fini, void *loaderFini,
                             void *stackEnd);

/// Before 2.34, glibc leaves it to the program to run its constructors.
int __libc_start_main(void *main, int argc, char **argv, Constructor init,
                      void *fini, void *loaderFini, void *stackEnd) {
  return qat_old__libc_start_main(main, argc, argv, construct, fini, loaderFini,
                                  stackEnd);
}

// NOLINTEND(readability-identifier-naming)
