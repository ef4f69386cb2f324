/* What aqlite's built-in copy kernel does, for a model that runs no instructions. */
#include "model.h"

enum { ARGUMENT_BYTES = 60, BYTES_PER_ITEM = 16, WORKGROUP = 256 };

struct side {
    u64 address, row_pitch, slice_pitch;
};

/* It is the one kernel with these arguments that shares a page with the trap handler. */
bool is_blit(const struct gpu *gpu, const struct running *running)
{
    return running->entry / PAGE == gpu->trap_code / PAGE && running->kernarg_bytes == ARGUMENT_BYTES;
}

static u64 row_address(const struct side *side, u64 row, u64 slice)
{
    return side->address + row * side->row_pitch + slice * side->slice_pitch;
}

bool run_blit(struct gpu *gpu, const union packet *packet)
{
    struct {
        struct side to, from;
        u64 width;
        u32 pattern;
    } args;
    const __auto_type dispatch = &packet->dispatch;
    peek(gpu, dispatch->kernarg, &args, ARGUMENT_BYTES);
    if (dispatch->workgroup[0] != WORKGROUP || dispatch->workgroup[1] != 1 || dispatch->workgroup[2] != 1)
        violation("the copy kernel was given a workgroup that it is not built for");
    u64 width = smaller(args.width, (u64)dispatch->grid[0] * BYTES_PER_ITEM);
    for (u32 slice = 0; slice < dispatch->grid[2]; slice++)
        for (u32 row = 0; row < dispatch->grid[1]; row++) {
            u64 to = row_address(&args.to, row, slice);
            if (args.from.address ? !gpu_copy(gpu, to, row_address(&args.from, row, slice), width)
                                  : !gpu_fill(gpu, to, args.pattern, width))
                return false;
        }
    return true;
}
