// Names the keyword in each clip of clips.h. A device would compute such
// features from its microphone.

#include "clips.h"
#include "keywords.h"

#include <math.h>
#include <stdio.h>

static const char *const WORDS[] = {"yes", "no", "stop", "go"};

static uint8_t input[KEYWORDS_INPUT0_BYTES], scores[KEYWORDS_OUTPUT0_BYTES];
static uint8_t workspace[KEYWORDS_WORKSPACE_BYTES];

static uint8_t toLevel(float feature) {
  long level =
      lrintf(feature / KEYWORDS_INPUT0_SCALE) + KEYWORDS_INPUT0_ZERO_POINT;
  return level < 0 ? 0 : level > 255 ? 255 : level;
}

int main(void) {
  printf("heard:");
  for (size_t clip = 0; clip < sizeof CLIPS / sizeof *CLIPS; ++clip) {
    for (size_t index = 0; index < sizeof input; ++index)
      input[index] = toLevel(CLIPS[clip][index]);
    int status = keywords_run(NULL, NULL, (const void *[]){input},
                              (void *[]){scores}, workspace);
    if (status)
      return puts(keywords_error(status)), 1;
    size_t best = 0;
    for (size_t word = 1; word < sizeof scores; ++word)
      best = scores[word] > scores[best] ? word : best;
    printf(" %s", WORDS[best]);
  }
  printf("\n");
}
