// Links two models into one program, and calls one of them from several threads
// at once through a single context. `first` negates and `second` doubles.

#include "first.h"
#include "second.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { kLength = 200000, kCallers = 4, kCalls = 20 };

static first_context *shared;

static void *callFirst(void *seed) {
  int64_t dims[] = {kLength};
  float *x = malloc(kLength * sizeof *x), *y = malloc(kLength * sizeof *y);
  void *workspace = malloc(first_workspace_size(dims));
  for (int call = 0; call < kCalls; ++call) {
    for (int index = 0; index < kLength; ++index)
      x[index] = (float)((intptr_t)seed + call + index);
    const void *inputs[] = {x};
    void *outputs[] = {y};
    if (first_run(shared, dims, inputs, outputs, workspace) != 0)
      abort();
    for (int index = 0; index < kLength; ++index)
      if (y[index] != -x[index])
        abort();
  }
  return NULL;
}

int main(void) {
  shared = first_create(2);
  pthread_t callers[kCallers];
  for (intptr_t index = 0; index < kCallers; ++index)
    pthread_create(&callers[index], NULL, callFirst, (void *)(index * 1000));
  for (int index = 0; index < kCallers; ++index)
    pthread_join(callers[index], NULL);
  first_destroy(shared);

  float x[] = {1, 2, 3}, y[3];
  const void *inputs[] = {x};
  void *outputs[] = {y};
  int64_t shape[1];
  void *workspace = malloc(second_workspace_size(NULL));
  int status = second_run(NULL, NULL, inputs, outputs, workspace);
  status |= second_output_shape(NULL, 0, shape);
  printf("%d %d %g %g %g\n", status, (int)shape[0], y[0], y[1], y[2]);
  puts(second_error(second_run(NULL, NULL, inputs, outputs, NULL)));
  puts(first_error(first_run(NULL, NULL, inputs, outputs, workspace)));
  // The caller's denormals work again.
  volatile float tiny = 1e-39F;
  printf("%d\n", tiny * 2 > 0);
  puts(second_describe());
  return 0;
}
