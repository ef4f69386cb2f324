ENTRY(start)
SECTIONS {
    . = 0x80000000;
    .text : { KEEP(*(.text.start)) *(.text .text.*) }
    .rodata : { *(.srodata* .rodata*) }
    .data : { *(.sdata* .data*) }
    .bss : { *(.sbss* .bss*) }
    /DISCARD/ : { *(.eh_frame) }
}
