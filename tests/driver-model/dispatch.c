/* Everything about a kernel dispatch but running its instructions. */
#include "model.h"

enum { WAVE32 = 1 << 10, LDS_BYTES = 65536, LARGEST_WORKGROUP = 1024, RECORDED_BYTES = 4096 };

/* Of the first RECORDED_BYTES. */
static u64 hash_memory(struct gpu *gpu, u64 address, u64 bytes)
{
    u64 words[RECORDED_BYTES / 8 + 1], hash = 1;
    bytes = smaller(bytes, RECORDED_BYTES);
    words[bytes / 8] = 0;
    if (!peek(gpu, address, words, bytes))
        return 0;
    for (u64 i = 0; i <= bytes / 8; i++)
        hash = (hash ^ words[i] ^ hash >> 32) * 0x9E3779B97F4A7C15;
    return hash;
}

static u32 packet_error(const union packet *packet)
{
    u32 dimensions = packet->setup & 3;
    u64 items = 1;
    if (!dimensions)
        return ERROR_DIMENSIONS;
    for (u32 axis = 0; axis < dimensions; axis++) {
        if (!packet->dispatch.grid[axis])
            return ERROR_DIMENSIONS;
        items *= packet->dispatch.workgroup[axis];
    }
    if (!items || items > LARGEST_WORKGROUP)
        return ERROR_WORKGROUP;
    if (packet->dispatch.group_bytes > LDS_BYTES)
        return ERROR_GROUP_BYTES;
    return !packet->dispatch.kernel || packet->dispatch.kernel % 64 ? ERROR_CODE : 0;
}

/* Asks for scratch if the queue has too little for one wave; otherwise checks what it has. */
static bool scratch_ready(struct queue *queue, struct queue_record *shared, u64 lane_bytes,
                          bool wave32)
{
    const struct chip *chip = queue->gpu->chip;
    bool per_engine = generation(chip) >= 11;
    u32 width = generation(chip) >= 12 ? 18 : per_engine ? 15 : 13;
    u64 waves = shared->tmpring & 0xFFF;
    u64 wave_bytes = (shared->tmpring >> 12 & ((1 << width) - 1)) * (u64)(per_engine ? 256 : 1024);
    if (!waves || wave_bytes < lane_bytes * (wave32 ? 32 : 64)) {
        if (queue->running_count)
            return false;
        model.counts[COUNT_scratch_requests]++;
        record("scratch_request queue=%u lane_bytes=%" PRIu64, queue->args.queue_id, lane_bytes);
        stall_queue(queue, shared, WANTS_SCRATCH, wave32 ? 0x400 : 0x1);
        return false;
    }
    u64 described = join(shared->scratch_descriptor);
    u32 swizzle_bit = per_engine ? 62 : 63;
    if ((described & (((u64)1 << 48) - 1)) != shared->scratch || !(described >> swizzle_bit & 1))
        violation("the scratch descriptor of queue %u is wrong", queue->args.queue_id);
    if (!per_engine && waves % (chip->engines / chip->xccs))
        violation("%" PRIu64 " scratch waves do not divide among the shader engines", waves);
    record("scratch queue=%u tmpring=%#x descriptor_high=%#x descriptor_bytes=%u descriptor_format=%#x "
           "lane_bytes=%u", queue->args.queue_id, shared->tmpring, shared->scratch_descriptor[1] >> 16,
           shared->scratch_descriptor[2], shared->scratch_descriptor[3], shared->scratch_lane_bytes);
    u64 bytes = waves * wave_bytes * (per_engine ? chip->engines : chip->xccs);
    /* The firmware reuses a buffer unasked, unless it is marked for one dispatch. */
    if (bytes / wave_bytes + chip->engines <= chip->cus * 32 && !(shared->properties & RECORD_SCRATCH_ONCE))
        violation("queue %u keeps scratch for fewer waves than the GPU holds", queue->args.queue_id);
    return check_reach(queue->gpu, shared->scratch, bytes, WRITE, "scratch");
}

/* Code that changes at an address where other code ran needs a cache invalidation in between. */
static void fetch_code(struct gpu *gpu, u64 entry)
{
    __auto_type line = &gpu->instruction_cache[entry / 256 % LENGTH(gpu->instruction_cache)];
    u64 hash = hash_memory(gpu, entry, 64);
    if (line->address == entry && line->hash != hash)
        violation("stale instructions at %#" PRIx64 ": the cache was not invalidated", entry);
    line->address = entry;
    line->hash = hash;
}

static void record_dispatch(struct queue *queue, const union packet *packet,
                            const struct running *running)
{
    u8 bytes[RECORDED_BYTES];
    char hex[2 * RECORDED_BYTES + 1] = "";
    u64 count = smaller(running->kernarg_bytes, RECORDED_BYTES);
    const __auto_type dispatch = &packet->dispatch;
    peek(queue->gpu, dispatch->kernarg, bytes, count);
    for (u64 i = 0; i < count; i++)
        sprintf(hex + 2 * i, "%02x", bytes[i]);
    record("dispatch queue=%u gpu=%u id=%" PRIu64 " header=%#x dimensions=%u grid_x=%u grid_y=%u "
           "grid_z=%u workgroup_x=%u workgroup_y=%u workgroup_z=%u private_bytes=%u group_bytes=%u "
           "kernel=%#" PRIx64 " kernarg=%#" PRIx64 " completion=%#" PRIx64 " arguments=%s",
           queue->args.queue_id, queue->gpu->index, running->id, packet->header, packet->setup & 3,
           dispatch->grid[0], dispatch->grid[1], dispatch->grid[2], dispatch->workgroup[0],
           dispatch->workgroup[1], dispatch->workgroup[2], dispatch->private_bytes,
           dispatch->group_bytes, dispatch->kernel, dispatch->kernarg, packet->completion, hex);
}

static u64 run_stand_in(struct gpu *gpu, const union packet *packet)
{
    driver_model_kernel *kernel = model.kernel;
    void *context = model.kernel_context;
    if (!kernel)
        return machine.kernel_ns;
    model.in_kernel = true;
    unlock();
    u64 duration = kernel(gpu->index, packet, context);
    lock();
    model.in_kernel = false;
    return duration;
}

bool launch(struct queue *queue, struct queue_record *shared, const union packet *packet,
            struct running *running)
{
    struct gpu *gpu = queue->gpu;
    const __auto_type dispatch = &packet->dispatch;
    u32 error = model.injected_error ? model.injected_error : packet_error(packet);
    if (error) {
        const char *why = model.injected_error ? "injected" : "a malformed dispatch";
        model.injected_error = 0;
        fail_packet(queue, shared, error, why);
        return false;
    }
    const struct descriptor *kernel = reach(gpu, dispatch->kernel, 64, READ, "a kernel descriptor");
    if (!kernel)
        return false;
    running->entry = dispatch->kernel + kernel->entry;
    running->kernarg = dispatch->kernarg;
    running->kernarg_bytes = kernel->kernarg_bytes;
    if (!check_reach(gpu, running->entry, 4, EXECUTE, "a kernel") ||
        !check_reach(gpu, dispatch->kernarg, kernel->kernarg_bytes, READ, "kernel arguments"))
        return false;
    /* Each dispatch's waves take all of the scratch. */
    if (dispatch->private_bytes && runs_waves(gpu) && queue->running_count)
        return false;
    if (dispatch->private_bytes &&
        !scratch_ready(queue, shared, dispatch->private_bytes, kernel->properties & WAVE32))
        return false;
    if (dispatch->group_bytes < kernel->group_bytes ||
        dispatch->private_bytes < kernel->private_bytes)
        violation("packet %" PRIu64 " gives its kernel less memory than it uses", running->id);
    /* From gfx10 on, Linux sets SH_MEM_CONFIG and SH_MEM_BASES in that call alone. */
    if (generation(gpu->chip) >= 10 && !gpu->has_memory_policy)
        violation("packet %" PRIu64 " runs without SET_MEMORY_POLICY, so unaligned accesses and "
                  "group and private memory reach the wrong bytes", running->id);
    if (running->entry % 256 || dispatch->kernarg % 16)
        violation("packet %" PRIu64 " has misaligned code or arguments", running->id);
    fetch_code(gpu, running->entry);

    running->returns_scratch = dispatch->private_bytes && shared->properties & RECORD_SCRATCH_ONCE;
    running->kernarg_hash = hash_memory(gpu, running->kernarg, running->kernarg_bytes);
    if (is_blit(gpu, running)) {
        model.counts[COUNT_blits]++;
        return runs_waves(gpu) ? start_waves(queue, shared, packet, running) : run_blit(gpu, packet);
    }
    model.counts[COUNT_dispatches]++;
    if (logging())
        record_dispatch(queue, packet, running);
    if (runs_waves(gpu))
        return start_waves(queue, shared, packet, running);
    u64 duration = run_stand_in(gpu, packet);
    running->due = duration ? read_clock(CLOCK_MONOTONIC) + duration : 0;
    if (model.kernel) /* A kernel may write to its own arguments. */
        running->kernarg_hash = hash_memory(gpu, running->kernarg, running->kernarg_bytes);
    return true;
}

void check_kernarg_kept(struct queue *queue, const struct running *running)
{
    if (hash_memory(queue->gpu, running->kernarg, running->kernarg_bytes) != running->kernarg_hash)
        violation("the arguments of packet %" PRIu64 " changed while it ran", running->id);
}
