// The least that starts a C program on a Cortex-M. Its output and its files go
// to the debugger or the emulator, by Newlib's semihosting.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

extern char dataImage[], dataStart[], dataEnd[], bssStart[], bssEnd[];
extern char stackTop[];
void initialise_monitor_handles(void);
int main(void);

void reset(void) {
#ifdef __ARM_FP
  // CPACR: the FPU, and with it Helium, is off after a reset.
  *(volatile uint32_t *)0xE000ED88 |= 0xF << 20;
  __asm__ volatile("dsb\nisb" ::: "memory");
#endif
  memcpy(dataStart, dataImage, dataEnd - dataStart);
  memset(bssStart, 0, bssEnd - bssStart);
  initialise_monitor_handles();
  exit(main());
}

static void fault(void) { _Exit(99); }

// The stack pointer, then the handlers of reset, NMI and hard faults.
__attribute__((section(".vectors"), used)) static void *const vectors[] = {
    stackTop, reset, fault, fault};
