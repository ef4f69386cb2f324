/* Puts what `dlopen` and `hsa_init` run and read beside the symbol table, which the loader has
 * touched already. Scattered, it would fault in the whole library. A name that no longer matches
 * costs a page fault, and nothing else. */
SECTIONS {
    .text.start : {
        *(.text .text.hsa_init .text.*6aqlite3hsa8instance* .text.*6aqlite3hsa4life* .text.*6aqlite5linux*)
        *(.text.*os_linux3sys* .text.*os_linux..sys..* .text.*os_linux*linux* .text.*probe*directory* .text.*core*num*)
        *(.text.*3new17h* .text.*7default17h*)
    }
    .rodata : { *(.rodata .rodata.*) }
} INSERT BEFORE .text;
