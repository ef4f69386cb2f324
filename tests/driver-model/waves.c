/* Runs gfx11 kernels on aqlite's interpreter, if its library is preloaded too. Their memory is the
 * GPU's mappings and the queue's scratch, and their traps go to the runtime's own handler. */
#include "model.h"

/* These two structures and three functions are those of emulator/tests/model/library.rs. */
struct interpreted {
    union packet packet;
    u64 packet_address, packet_id, queue_address, trap_code, trap_data, scratch_bytes;
    void *scratch;
    u32 doorbell_id, resident_waves;
};

struct interpreter_machine {
    bool (*region)(struct interpreter_machine *, u64 address, struct region *found);
    void (*interrupt)(struct interpreter_machine *, u32 payload, bool from_trap_handler);
    void (*fault)(struct interpreter_machine *, u32 error, u64 address, bool writes, const char *text);
    u64 now;
    struct queue *queue;
    struct queue_record *shared;
};

__attribute__((weak)) void *interpreter_start(const struct interpreted *, struct interpreter_machine *);
__attribute__((weak)) bool interpreter_run(void *waves, struct interpreter_machine *);
__attribute__((weak)) void interpreter_end(void *waves);

static bool region(struct interpreter_machine *machine, u64 address, struct region *found)
{
    *found = region_at(machine->queue->gpu, address);
    return found->host;
}

/* A trap handler sends the doorbell's id, and above it a bit for each of the driver's errors. */
static void wave_interrupt(struct interpreter_machine *machine, u32 payload, bool from_trap_handler)
{
    struct queue *queue = machine->queue;
    u32 error = __builtin_ffs(payload >> 10);
    if (!from_trap_handler)
        interrupt(payload % SIGNAL_EVENTS);
    else if (!error || error > LAST_WAVE_ERROR || payload % 1024 != queue->doorbell_id % 1024)
        violation("the trap handler of queue %u sent %#x", queue->args.queue_id, payload);
    else if (queue->stall != HALTED)
        fail_packet(queue, machine->shared, error, "reported by the trap handler");
}

/* An `error` of 0 is a page fault. */
static void fault(struct interpreter_machine *machine, u32 error, u64 address, bool writes, const char *text)
{
    dprintf(STDERR_FILENO, "driver model: %s\n", text);
    if (error || check_reach(machine->queue->gpu, address, 16, writes ? WRITE : READ, "a kernel's data"))
        fail_packet(machine->queue, machine->shared, error ? error : LAST_WAVE_ERROR, text);
}

static struct interpreter_machine machine_of(struct queue *queue, struct queue_record *shared)
{
    return (struct interpreter_machine){region, wave_interrupt, fault, gpu_ticks(queue->gpu), queue, shared};
}

bool runs_waves(const struct gpu *gpu)
{
    return interpreter_start && generation(gpu->chip) == 11;
}

bool start_waves(struct queue *queue, struct queue_record *shared, const union packet *packet,
                 struct running *running)
{
    struct gpu *gpu = queue->gpu;
    struct interpreted dispatch = {
        .packet = *packet,
        .packet_address = queue->args.ring + running->id * 64 % queue->args.ring_bytes,
        .packet_id = running->id,
        .queue_address = queue->args.read_pointer - offsetof(struct queue_record, read_index),
        .trap_code = gpu->trap_code,
        .trap_data = gpu->trap_data,
        .doorbell_id = queue->doorbell_id % 1024,
        .resident_waves = gpu->chip->cus * gpu->chip->simds_per_cu * gpu->chip->waves_per_simd,
    };
    if (packet->dispatch.private_bytes) {
        u32 waves = (shared->tmpring & 0xFFF) * gpu->chip->engines;
        dispatch.resident_waves = smaller(dispatch.resident_waves, waves);
        running->scratch = shared->scratch;
        running->scratch_bytes = dispatch.scratch_bytes = (u64)waves * (shared->tmpring >> 12 & 0x7FFF) * 256;
        if (!(dispatch.scratch = reach(gpu, running->scratch, running->scratch_bytes, WRITE, "scratch")))
            return false;
    }
    struct interpreter_machine machine = machine_of(queue, shared);
    return (running->waves = interpreter_start(&dispatch, &machine));
}

/* A dispatch that has waves left is due again in the engine's next turn, so it cannot finish. */
void step_waves(struct queue *queue, struct queue_record *shared, u64 now)
{
    struct interpreter_machine machine = machine_of(queue, shared);
    for (struct running *running = queue->running; running < queue->running + queue->running_count; running++) {
        if (!running->waves || running->due > now)
            continue;
        running->due = read_clock(CLOCK_MONOTONIC) + 1;
        if (queue->stall != HALTED && check_reach(queue->gpu, running->scratch, running->scratch_bytes, WRITE, "scratch") &&
            !queue->gpu->stopped && interpreter_run(running->waves, &machine) && queue->stall != HALTED) {
            interpreter_end(running->waves);
            running->waves = NULL;
            running->due = 0;
        }
    }
}

void end_waves(struct queue *queue)
{
    for (u32 i = 0; i < queue->running_count; i++)
        if (queue->running[i].waves)
            interpreter_end(queue->running[i].waves);
}
