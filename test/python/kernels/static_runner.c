// Calls a model that is linked in, on a board or under WASI.
// The file `job` holds int64 values: the numbers of inputs, of outputs and of
// dims, the bytes of each tensor, and the dims. The inputs' bytes follow. The
// file `result` gets the workspace's size, the stack that was used (on a
// board), and the outputs.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t model_workspace_size(const int64_t *);
int model_run(void *, const int64_t *, void **, void **, void *);
const char *model_error(int);

enum { PAINT = 0xa5, GUARD = 64, STACK = 1 << 14 };

static void require(int holds, const char *message) {
  if (!holds)
    fprintf(stderr, "%s\n", message), exit(1);
}

// As badly aligned as `alignment` allows, between two painted guards.
static uint8_t *allocate(size_t size, size_t alignment) {
  uint8_t *block = malloc(size + 2 * GUARD + alignment);
  require(block != NULL, "out of memory");
  memset(block, PAINT, size + 2 * GUARD + alignment);
  return block + GUARD + alignment;
}

static void checkGuards(const uint8_t *data, size_t size) {
  for (int offset = 0; offset < GUARD; ++offset)
    require(data[-1 - offset] == PAINT && data[size + offset] == PAINT,
            "the model wrote outside its memory");
}

// The size does not tell the type, but the type's alignment divides it.
static uint8_t *allocateTensor(size_t size) {
  return allocate(size, (size | 8) & -(size | 8));
}

static void *readFrom(FILE *file, size_t size) {
  void *data = allocateTensor(size);
  require(fread(data, 1, size, file) == size, "the job is too short");
  return data;
}

static int run(const int64_t *dims, void **inputs, void **outputs,
               void *workspace, int64_t *stack) {
#ifdef __thumb__
  volatile uint8_t *top;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  for (int depth = 1; depth <= STACK; ++depth)
    top[-depth] = PAINT;
#endif
  int status = model_run(NULL, dims, inputs, outputs, workspace);
#ifdef __thumb__
  int depth = STACK;
  while (top[-depth] == PAINT)
    --depth;
  *stack = depth;
#endif
  return status;
}

int main(void) {
  FILE *job = fopen("job", "rb");
  int64_t *counts = readFrom(job, 3 * 8);
  int inputs = counts[0], total = inputs + counts[1];
  int64_t *sizes = readFrom(job, total * 8),
          *dims = readFrom(job, counts[2] * 8);
  void **tensors = malloc((total + 1) * sizeof *tensors);
  for (int index = 0; index < total; ++index)
    tensors[index] = index < inputs ? readFrom(job, sizes[index])
                                    : allocateTensor(sizes[index]);

  int64_t used[] = {model_workspace_size(dims), 0};
  uint8_t *workspace = allocate(used[0], 1);
  int status = run(dims, tensors, tensors + inputs, workspace, &used[1]);
  require(status == 0, model_error(status));
  checkGuards(workspace, used[0]);

  FILE *result = fopen("result", "wb");
  fwrite(used, sizeof used, 1, result);
  for (int index = inputs; index < total; ++index) {
    checkGuards(tensors[index], sizes[index]);
    fwrite(tensors[index], 1, sizes[index], result);
  }
  return fclose(result);
}
