/* Puts what `dlopen` and `hsa_init` run and read beside the symbol table, which the loader has
 * touched already. The kernel maps 64 KiB around each fault, so scattered it would bring in the whole
 * library. A name that no longer matches costs a fault, and nothing else. */
SECTIONS {
    .text.start : {
        *(.text .text.*hsa_init .text.*6aqlite5start* .text.*hsa*life* .text.*6aqlite7process8variable*)
        /* The runtime's parts. */
        *(.text.*5parts3add* .text.*5parts6Layout* .text.*runtime7storage* .text.*storage..StorageRef*)
        *(.text.*4part5Group* .text.*drop_in_place*part..Group* .text.*drop_in_place*part..Shared*)
        *(.text.*7Mapping6sparse* .text.*DefaultMemory* .text.*7CoreSet5count* .text.*trace9directory*)
        *(.text.*5pages17h* .text.*_pages17h* .text.*8settings17h* .text.*5words17h* .text.*8Requests3new*)
        /* Linux. */
        *(.text.*Linux*Os*5start* .text.*Linux*Os*5cores* .text.*TraceSink*4open* .text.*Anonymous*map_sparse*)
        *(.text.*3sys6memory* .text.*3sys4cpus* .text.*3sys10descriptor* .text.*descriptor..CText*)
        *(.text.*3sys5futex* .text.*3sys10membarrier* .text.*3sys5errno* .text.*3sys7checked*)
        *(.text.*3sys4host8variable* .text.*3sys4host14leading_number*)
        /* What those use of other crates, mostly to read the cgroup's quota. */
        *(.text.*4core3fmt5write* .text.*9Formatter3pad .text.*9Arguments*Display3fmt* .text.*3fmt5Write9write_fmt*)
        *(.text.*RF?T?u20?as?u20?core..fmt..Display* .text.*StringInner*write_str* .text.*extend_from_slice*)
        *(.text.*4core3str8converts* .text.*4core3str7pattern*7Pattern* .text.*4core3ffi5c_str* .text.*4core4char*)
        *(.text.*slice..iter..Split* .text.*skip..Skip*next* .text.*map..Map*4next* .text.*strip_???fix*)
        *(.text.*equal_same_length* .text.*4core3mem4drop* .text.*4core3num*div_ceil* .text.*4core5array*7try_map*)
    }
    .rodata : { *(.rodata.cst* .rodata.str*) *(.rodata .rodata.*) }
} INSERT BEFORE .text;

/* Large tables that a start leaves alone go after the variables that it writes. */
SECTIONS {
    .bss.tables : { *(.bss.*8MESSAGES* .bss.*7WAITERS* .bss.*5TABLE17h*) }
} INSERT AFTER .bss;
