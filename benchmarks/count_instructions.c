// Prints the instructions of one call, on an emulator whose clock counts them.

#include "model.h"

#include <stdio.h>
#include <stdlib.h>

enum { LARGEST = 0xffffff, KNOWN_TRIPS = 5000000 };

// SysTick's control, reload value and count, which falls.
static volatile uint32_t *const timer = (uint32_t *)0xE000E010;

static uint8_t input[MODEL_INPUT0_BYTES], workspace[MODEL_WORKSPACE_BYTES];
static _Alignas(4) uint8_t output[MODEL_OUTPUT0_BYTES];

int main(void) {
  for (size_t index = 0; index < sizeof input; ++index)
    input[index] = rand();
  timer[1] = LARGEST;
  timer[2] = 0;
  timer[0] = 5;

  // A loop of known length tells how many instructions make a tick.
  uint32_t trips = KNOWN_TRIPS, start = timer[2];
  __asm__ volatile("1: subs %0, #1\nbne 1b" : "+r"(trips) : : "cc");
  uint32_t middle = timer[2];
  int status = model_run(NULL, NULL, (const void *[]){input},
                         (void *[]){output}, workspace);
  uint64_t ticks = (middle - timer[2]) & LARGEST;
  printf("%ld\n",
         (long)(ticks * 2 * KNOWN_TRIPS / ((start - middle) & LARGEST)));
  return status;
}
