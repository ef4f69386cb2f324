/* A flat image: the kernel descriptor, if there is one, and then the code. */
SECTIONS {
    .image 0 : { *(.rodata*) *(.text.*) }
    /DISCARD/ : { *(.text) *(.note*) *(.comment) *(.AMDGPU*) }
}
