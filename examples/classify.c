// Scores a compiled model: classify test-pixels.npy test-labels.npy
#include "fashion.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { NPY_HEADER = 128, PIXELS = 28 * 28, CLASSES = 10 };

int main(int argc, char **argv) {
  FILE *images = argc == 3 ? fopen(argv[1], "rb") : NULL;
  FILE *labels = argc == 3 ? fopen(argv[2], "rb") : NULL;
  if (!images || !labels)
    return fputs("usage: classify PIXELS.npy LABELS.npy\n", stderr), 2;
  fseek(images, NPY_HEADER, SEEK_SET);
  fseek(labels, NPY_HEADER, SEEK_SET);

  fashion_context *context = fashion_create(/*threads=*/1);
  void *workspace = aligned_alloc(64, fashion_workspace_size(NULL));
  unsigned char pixels[PIXELS];
  float image[PIXELS], logits[CLASSES];
  int total = 0, correct = 0;
  clock_t start = clock();
  for (; fread(pixels, PIXELS, 1, images) == 1; ++total) {
    for (int i = 0; i < PIXELS; ++i)
      image[i] = pixels[i] / 255.0f;
    if (fashion_run(context, NULL, (const void *[]){image}, (void *[]){logits},
                    workspace))
      return 1;
    int best = 0;
    for (int i = 1; i < CLASSES; ++i)
      best = logits[i] > logits[best] ? i : best;
    correct += best == fgetc(labels);
  }
  printf("%d of %d correct (%.1f%%), %.1f us per image\n", correct, total,
         100.0 * correct / total,
         1e6 * (clock() - start) / CLOCKS_PER_SEC / total);
  free(workspace);
  fashion_destroy(context);
}
