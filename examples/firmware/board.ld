/* A board with 512 KiB of flash and 128 KiB of RAM, at the usual addresses. */

MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 512K
  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 128K
}

ENTRY(reset)

SECTIONS {
  .vectors : { KEEP(*(.vectors)) } > FLASH
  .text : { *(.text*) *(.rodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .data : { dataStart = .; *(.data*) dataEnd = .; } > RAM AT > FLASH
  dataImage = LOADADDR(.data);
  .bss (NOLOAD) : { bssStart = .; *(.bss* COMMON) bssEnd = .; } > RAM
  /* printf takes its buffer from here on. The model needs no heap. */
  end = ALIGN(8);
  stackTop = ORIGIN(RAM) + LENGTH(RAM);
}
