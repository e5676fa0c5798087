// Prints the start of a sentence's embedding: encode TOKEN...
#include "encoder.h"

#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 64, WIDTH = 384 };

int main(int argc, char **argv) {
  if (argc < 2 || argc > TOKENS + 1)
    return fputs("usage: encode TOKEN... (at most 64)\n", stderr), 2;
  int32_t ids[TOKENS] = {0}, mask[TOKENS] = {0};
  for (int i = 1; i < argc; ++i)
    ids[i - 1] = atoi(argv[i]), mask[i - 1] = 1;

  float embedding[WIDTH];
  void *workspace = malloc(encoder_workspace_size(NULL));
  int status = encoder_run(NULL, NULL, (const void *[]){ids, mask},
                           (void *[]){embedding}, workspace);
  free(workspace);
  if (status)
    return fprintf(stderr, "%s\n", encoder_error(status)), 1;
  printf("%.1f %.1f ...\n", embedding[0], embedding[1]);
}
