// The self-test's kernel for what depends on how the driver has set the GPU up: unaligned accesses,
// the apertures of group and private memory, and the trap handler. It runs as one workgroup.
#define WORKGROUP 64
#define PRIVATE_WORDS 16

// Opaque to the compiler, so the accesses that follow go through the generic address space.
static volatile unsigned *as_generic(volatile unsigned *pointer)
{
    __asm__("" : "+v"(pointer));
    return pointer;
}

kernel __attribute__((reqd_work_group_size(WORKGROUP, 1, 1)))
void exercise(global unsigned *results, global const unsigned *unaligned, unsigned traps)
{
    local unsigned group[WORKGROUP];
    unsigned own[PRIVATE_WORDS], item = __builtin_amdgcn_workitem_id_x();
    if (traps)
        __builtin_trap();
    results[item] = unaligned[item];

    as_generic(group)[item] = item + 1;
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
    __builtin_amdgcn_s_barrier();
    results[WORKGROUP + item] = ((local volatile unsigned *)group)[WORKGROUP - 1 - item];

    as_generic(own)[item % PRIVATE_WORDS] = item + 1;
    results[2 * WORKGROUP + item] = ((private volatile unsigned *)own)[item % PRIVATE_WORDS];
}
