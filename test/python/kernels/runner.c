// Calls a compiled model through its C API, natively or under an emulator:
//   runner LIBRARY THREADS DIMS INPUT_COUNT FILES...
// DIMS is a file of int64 values. Each file is one tensor's bytes; the outputs
// exist already, at their size. Every buffer ends at an inaccessible page.

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char *allocateGuarded(size_t size) {
  size_t page = sysconf(_SC_PAGESIZE);
  size_t usable = (size + page - 1) / page * page;
  char *block = mmap(NULL, usable + page, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memset(block, 0xa5, usable);
  mprotect(block + usable, page, PROT_NONE);
  return block + usable - size;
}

static void *readFile(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  fseek(file, 0, SEEK_END);
  *size = ftell(file);
  rewind(file);
  char *data = allocateGuarded(*size);
  if (fread(data, 1, *size, file) != *size)
    abort();
  fclose(file);
  return data;
}

int main(int argc, char **argv) {
  void *library = dlopen(argv[1], RTLD_NOW);
  if (!library) {
    fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  void *(*create)(int) = dlsym(library, "model_create");
  void (*destroy)(void *) = dlsym(library, "model_destroy");
  size_t (*workspaceSize)(void *) = dlsym(library, "model_workspace_size");
  int (*run)(void *, void *, void *, void *, void *) =
      dlsym(library, "model_run");
  const char *(*describeError)(int) = dlsym(library, "model_error");

  int inputCount = atoi(argv[4]), count = argc - 5;
  size_t sizes[count + 1];
  void *tensors[count + 1];
  void *dims = readFile(argv[3], &sizes[count]);
  for (int index = 0; index < count; ++index)
    tensors[index] = readFile(argv[5 + index], &sizes[index]);

  void *context = create(atoi(argv[2]));
  int status = run(context, dims, tensors, tensors + inputCount,
                   allocateGuarded(workspaceSize(dims)));
  destroy(context);
  if (status != 0) {
    fprintf(stderr, "%s\n", describeError(status));
    return 1;
  }
  for (int index = inputCount; index < count; ++index) {
    FILE *file = fopen(argv[5 + index], "wb");
    fwrite(tensors[index], 1, sizes[index], file);
    fclose(file);
  }
  return 0;
}
