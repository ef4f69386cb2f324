/* Puts what `dlopen` and `hsa_init` run and read beside the symbol table, which the loader has
 * touched already. Scattered, it would fault in the whole library. A name that no longer matches
 * costs a page fault, and nothing else. */
SECTIONS {
    .text.start : {
        *(.text .text.*hsa_init .text.*3hsa8instance* .text.*hsa*life* .text.*6aqlite5linux*)
        *(.text.*os_linux3sys* .text.*os_linux..sys..* .text.*os_linux*linux* .text.*trace9directory*)
        *(.text.*3new17h* .text.*3new28_* .text.*7default17h* .text.*runtime5parts* .text.*runtime*storage*)
        *(.text.*drop_in_place*part..* .text.*memory6region* .text.*runtime*os*Memory* .text.*CoreSet*)
        *(.text.*5pages17h* .text.*_pages17h* .text.*8settings17h* .text.*5words17h*)
        /* What those use of other crates, mostly to read the cgroup's quota. */
        *(.text.*4core3num* .text.*4core3str* .text.*core..str* .text.*4core4char* .text.*4core3ffi* .text.*4core3mem*)
        *(.text.*4core5slice6memchr* .text.*4core5slice29_* .text.*core..slice..cmp* .text.*4core3cmp*)
        *(.text.*successors* .text.*7flatten* .text.*try_for_each4call* .text.*extend_from_slice*)
        *(.text.__*ti3)
    }
    .rodata : { *(.rodata .rodata.*) }
} INSERT BEFORE .text;
