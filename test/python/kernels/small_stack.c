// Runs `model` on ones, from a thread with a small stack: alone, on a pool, and
// on that pool in the child of a fork. Writes the outputs to standard output.
// INPUTS and OUTPUTS count floats.

#include "model.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kStackBytes = 128 << 10, kSeconds = 60 };

static float x[INPUTS], y[OUTPUTS];

static void call(model_context *context) {
  const void *inputs[] = {x};
  void *outputs[] = {y};
  void *workspace = malloc(model_workspace_size(NULL));
  for (long index = 0; index < OUTPUTS; ++index)
    y[index] = -1;
  if (model_run(context, NULL, inputs, outputs, workspace) != 0 ||
      write(STDOUT_FILENO, y, sizeof y) != sizeof y)
    abort();
  free(workspace);
}

static void *callThrice(void *unused) {
  model_context *context = model_create(3);
  call(NULL);
  call(context);
  int status = 0;
  if (fork() == 0) {
    alarm(kSeconds);
    call(context);
    model_destroy(context);
    _exit(0);
  }
  if (wait(&status) < 0 || status != 0)
    abort();
  model_destroy(context);
  return unused;
}

int main(void) {
  for (long index = 0; index < INPUTS; ++index)
    x[index] = 1;
  pthread_attr_t attributes;
  pthread_t thread;
  return pthread_attr_init(&attributes) ||
         pthread_attr_setstacksize(&attributes, kStackBytes) ||
         pthread_create(&thread, &attributes, callThrice, NULL) ||
         pthread_join(thread, NULL);
}
