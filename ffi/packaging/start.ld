/* Puts what `dlopen` and `hsa_init` run and read beside the symbol table, which the loader has
 * touched already. Scattered, it would fault in the whole library. A name that no longer matches
 * costs a page fault, and nothing else. */
SECTIONS {
    .text.start : {
        *(.text .text.*hsa_init .text.*6aqlite5start*)
    }
    .rodata : { *(.rodata .rodata.*) }
} INSERT BEFORE .text;
