/* The PC-sampling ioctl of AMD's out-of-tree driver. Real samples are written by the runtime's
 * trap handler; the model writes made-up ones by the same buffer protocol. */
#include "model.h"

enum { QUERY, CREATE, DESTROY, START, STOP };
enum { HOST_TRAP = 1, STOCHASTIC = 2, MICROSECONDS = 0, CYCLES = 1, POWER_OF_TWO = 1 };
enum { SHORTEST_INTERVAL_NS = 1000, SAMPLES_PER_TURN = 256 };

static const struct sample_setting offers[] = {
    {0, 1, UINT64_MAX, 0, HOST_TRAP, MICROSECONDS},
    {0, 256, 1u << 31, POWER_OF_TWO, STOCHASTIC, CYCLES},
};

struct sample { u64 pc, lanes; u32 workgroup[3], wave, hardware_id, snapshot[3]; u64 ticks, origin; };

struct block {
    u64 counter;
    u32 capacity, pad;
    struct { u32 written, watermark; u64 signal; } halves[2];
    u8 reserved[16];
};

static int query(struct gpu *gpu, struct pc_sample *args)
{
    bool in_use = gpu->sampling.trace_id && args->flags != 1;
    u32 count = in_use ? 1 : gpu->chip->sampling_methods, room = args->count;
    args->count = count;
    args->revision = 1 << 16 | 5;
    if (!args->array || !room)
        return 0;
    if (room < count)
        return ENOSPC;
    memcpy((void *)args->array, in_use ? &gpu->sampling.setting : offers, count * sizeof *offers);
    return 0;
}

static int create(struct gpu *gpu, struct pc_sample *args)
{
    struct sample_setting *wanted = (void *)args->array;
    if (!wanted || args->count != 1)
        return refuse(EINVAL, "a session takes one setting");
    if (gpu->sampling.trace_id) {
        *wanted = gpu->sampling.setting;
        return EEXIST;
    }
    if (wanted->method - 1 >= gpu->chip->sampling_methods)
        return EOPNOTSUPP;
    const struct sample_setting *offer = &offers[wanted->method - 1];
    u64 interval = wanted->interval;
    if (wanted->unit != offer->unit || interval < offer->minimum || interval > offer->maximum ||
        (offer->flags & POWER_OF_TWO && interval & (interval - 1)))
        return EOPNOTSUPP;
    gpu->sampling.setting = *offer;
    gpu->sampling.setting.interval = interval;
    args->trace_id = gpu->sampling.trace_id = ++model.handles_made;
    record("sampling gpu=%u method=%u interval=%" PRIu64, gpu->index, offer->method, interval);
    return 0;
}

int pc_sample(struct pc_sample *args)
{
    struct gpu *gpu = find_gpu(args->gpu_id);
    if (!machine.pc_sampling)
        return ENOTTY;
    if (!gpu || args->op > STOP)
        return refuse(EINVAL, "no such GPU or operation");
    if (!gpu->chip->sampling_methods)
        return EOPNOTSUPP;
    if (args->op <= CREATE)
        return args->op == QUERY ? query(gpu, args) : create(gpu, args);
    if (!args->trace_id || args->trace_id != gpu->sampling.trace_id)
        return refuse(EINVAL, "no session has id %u", args->trace_id);
    if (args->op == DESTROY) {
        if (gpu->sampling.started)
            return refuse(EBUSY, "the session is running");
        gpu->sampling.trace_id = 0;
        return 0;
    }
    if (gpu->sampling.started == (args->op == START))
        return EALREADY;
    gpu->sampling.started = args->op == START;
    return 0;
}

/* The queue that has a dispatch running on the GPU, if any. */
static struct queue *busy_queue(const struct gpu *gpu)
{
    struct queue *queue;
    TAILQ_FOREACH(queue, &model.queues, link)
        if (queue->gpu == gpu && queue->running_count)
            break;
    return queue;
}

/* Workgroup x numbers the samples, so that a test can tell which went missing. */
static struct sample make_sample(struct gpu *gpu, u64 number)
{
    const struct queue *queue = busy_queue(gpu);
    struct sample sample = {
        .pc = 4 * (number % 16), .lanes = UINT32_MAX, .workgroup = {number}, .ticks = gpu_ticks(gpu)};
    if (queue) {
        u64 slot = queue->running->id % (queue->args.ring_bytes / 64);
        sample.pc += queue->running->entry;
        sample.origin = (u64)queue->doorbell_id << 32 | slot;
    }
    return sample;
}

static void take_sample(struct gpu *gpu)
{
    u64 entry = gpu->trap_data + 8 * (gpu->sampling.setting.method - 1);
    if (!reach(gpu, gpu->trap_code, 4, EXECUTE, "the trap handler"))
        return;
    const u64 *address = reach(gpu, entry, 8, READ, "the trap handler's data");
    struct block *block = address ? reach(gpu, *address, sizeof *block, WRITE, "samples") : NULL;
    if (!block)
        return;
    model.counts[COUNT_samples]++;
    u64 number = gpu->sampling.taken++;
    u64 counter = __atomic_fetch_add(&block->counter, 1, __ATOMIC_SEQ_CST);
    u64 half = counter >> 63, index = counter & INT64_MAX;
    if (index >= block->capacity)
        return;
    u64 place = *address + sizeof *block + (half * block->capacity + index) * sizeof(struct sample);
    struct sample *sample = reach(gpu, place, sizeof *sample, WRITE, "a sample");
    if (!sample)
        return;
    *sample = make_sample(gpu, number);
    __auto_type state = &block->halves[half];
    if (__atomic_fetch_add(&state->written, 1, __ATOMIC_SEQ_CST) != state->watermark)
        return;
    struct signal *signal = reach_signal(gpu, state->signal);
    if (signal)
        change_signal(gpu, signal, false, 0);
}

/* Samples while a dispatch runs, taking a cycle as a nanosecond. Returns whether one does. */
bool step_sampling(struct gpu *gpu, u64 now)
{
    if (!gpu->sampling.started || gpu->stopped || !busy_queue(gpu)) {
        gpu->sampling.due = now;
        return false;
    }
    const struct sample_setting *setting = &gpu->sampling.setting;
    u64 interval = smaller(setting->interval, UINT32_MAX) * (setting->unit == CYCLES ? 1 : 1000);
    for (u32 taken = 0; taken < SAMPLES_PER_TURN && gpu->sampling.due <= now; taken++) {
        take_sample(gpu);
        gpu->sampling.due += round_up(interval, SHORTEST_INTERVAL_NS);
    }
    return true;
}

bool driver_model_sample(u32 index, u32 count)
{
    lock();
    struct gpu *gpu = gpu_at(index);
    bool started = gpu->sampling.started;
    while (started && !gpu->stopped && count--)
        take_sample(gpu);
    unlock();
    return started;
}
