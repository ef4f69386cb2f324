/* The command processor: takes AQL packets in order, and finishes dispatches when they are due. */
#include "model.h"

enum { BARRIER_BIT = 1 << 8, FORMAT_PM4 = 1, FORMAT_BARRIER_VALUE = 2, RETURN_SCRATCH = 0x200 };

static struct queue_record *reach_record(struct queue *queue)
{
    return reach(queue->gpu, queue->args.read_pointer - offsetof(struct queue_record, read_index),
                 sizeof(struct queue_record), WRITE, "a queue's record");
}

/* Stores `code` in the queue's inactive signal and waits for the runtime to clear it. */
void stall_queue(struct queue *queue, struct queue_record *shared, enum stall stall, u32 code)
{
    queue->stall = stall;
    if (!shared->inactive_signal) {
        violation("queue %u has no inactive signal for code %#x", queue->args.queue_id, code);
        queue->stall = HALTED;
        return;
    }
    struct signal *signal = reach_signal(queue->gpu, shared->inactive_signal);
    if (signal)
        change_signal(queue->gpu, signal, false, code);
}

/* What the driver does with an exception. It goes through the CPU's addresses. */
static void deliver_exception(struct queue *queue)
{
    const u32 *header = (const u32 *)queue->args.save_area;
    queue->stall = HALTED;
    if (!model.runtime_enabled)
        return;
    if (!cpu_mapped(queue->args.save_area, 40) || !cpu_mapped(join(&header[6]), 8))
        return violation("the save area of queue %u names no error payload", queue->args.queue_id);
    __atomic_fetch_or((u64 *)join(&header[6]), (u64)1 << (queue->error - 1), __ATOMIC_SEQ_CST);
    set_event(&(struct set_event){.event_id = header[8]});
}

/* A bad packet is reported in the inactive signal, and as an exception once that is cleared.
 * A wave's error is reported only through the trap handler; without one the queue just hangs. */
void fail_packet(struct queue *queue, struct queue_record *shared, u32 error, const char *why)
{
    static const u32 codes[] = {0x2, 0x4, 0x8, 0x10, 0x20, 0x40, 0x80, 0x100};
    record("queue_error queue=%u packet=%" PRIu64 " code=%u : %s", queue->args.queue_id,
           queue->next, error, why);
    queue->error = error;
    queue->stall = HALTED;
    if (error - ERROR_DIMENSIONS < LENGTH(codes))
        stall_queue(queue, shared, REPORTS_ERROR, codes[error - ERROR_DIMENSIONS]);
    else if (queue->gpu->trap_code && reach(queue->gpu, queue->gpu->trap_code, 4, EXECUTE, "a trap"))
        deliver_exception(queue);
}

static bool resume(struct queue *queue, struct queue_record *shared)
{
    struct signal *signal = reach_signal(queue->gpu, shared->inactive_signal);
    if (!signal || __atomic_load_n(&signal->value, __ATOMIC_ACQUIRE) != 0)
        return false;
    if (queue->stall == RETURNS_SCRATCH &&
        __atomic_load_n(&shared->properties, __ATOMIC_ACQUIRE) & RECORD_SCRATCH_ONCE)
        return false;
    if (queue->stall == REPORTS_ERROR)
        deliver_exception(queue);
    else
        queue->stall = NOT_STALLED;
    return true;
}

static void complete(struct queue *queue, u64 handle, u64 start_ticks)
{
    struct signal *signal = handle ? reach_signal(queue->gpu, handle) : NULL;
    if (!signal)
        return;
    if (queue->profiling) {
        u64 now = gpu_ticks(queue->gpu);
        signal->start = start_ticks ? start_ticks : now;
        signal->end = now > signal->start ? now : signal->start + 1;
    }
    change_signal(queue->gpu, signal, true, -1);
}

static bool finish_due(struct queue *queue, struct queue_record *shared, u64 now)
{
    struct running *first = queue->running;
    for (u32 i = 1; i < queue->running_count; i++)
        if (queue->running[i].due < first->due)
            first = &queue->running[i];
    if (!queue->running_count || first->due > now)
        return false;
    check_kernarg_kept(queue, first);
    complete(queue, first->completion, first->start_ticks);
    if (first->returns_scratch)
        stall_queue(queue, shared, RETURNS_SCRATCH, RETURN_SCRATCH);
    memmove(first, first + 1, (queue->running + --queue->running_count - first) * sizeof *first);
    return true;
}

static bool barrier_met(struct queue *queue, const union packet *packet, bool all)
{
    bool met = all;
    for (u32 i = 0; i < LENGTH(packet->barrier.dependencies); i++) {
        u64 handle = packet->barrier.dependencies[i];
        if (!handle || queue->dependencies_met & 1 << i)
            continue;
        struct signal *signal = reach_signal(queue->gpu, handle);
        bool zero = signal && __atomic_load_n(&signal->value, __ATOMIC_ACQUIRE) == 0;
        queue->dependencies_met |= zero << i;
        met = all ? met && zero : met || zero;
    }
    return met;
}

static bool value_met(struct queue *queue, const union packet *packet)
{
    if (!packet->barrier_value.signal)
        return true;
    struct signal *signal = reach_signal(queue->gpu, packet->barrier_value.signal);
    if (!signal)
        return false;
    int64_t value = __atomic_load_n(&signal->value, __ATOMIC_ACQUIRE) & packet->barrier_value.mask;
    int64_t wanted = packet->barrier_value.value;
    const bool results[] = {value == wanted, value != wanted, value < wanted, value >= wanted};
    return results[packet->barrier_value.condition];
}

/* Barrier-value packets are taken only by the chips on which AMD's own software uses them. */
static bool run_vendor(struct queue *queue, struct queue_record *shared, const union packet *packet)
{
    const u32 *jump = packet->body;
    u32 target = queue->gpu->chip->target;
    if ((u8)packet->setup == FORMAT_BARRIER_VALUE && (target == 90010 || target == 90402) &&
        packet->barrier_value.condition < 4)
        return value_met(queue, packet);
    if (packet->setup == FORMAT_PM4 && jump[0] == 0xC0023F00 && jump[1] % 4 == 0 &&
        jump[3] & 1 << 23 && jump[4] == 10)
        return run_pm4(queue, join(&jump[1]), jump[3] & 0xFFFFF);
    fail_packet(queue, shared, ERROR_VENDOR_PACKET, "no vendor packet of this chip");
    return false;
}

/* Whether the packet is done with. For a dispatch, that means launched. */
static bool run_packet(struct queue *queue, struct queue_record *shared, const union packet *packet,
                       struct running *running)
{
    u8 type = packet->header;
    if ((packet->header >> 9 & 3) == 3 || (packet->header >> 11 & 3) == 3)
        type = PACKET_INVALID;
    switch (type) {
    case PACKET_DISPATCH:
        return launch(queue, shared, packet, running);
    case PACKET_AND:
    case PACKET_OR:
        return barrier_met(queue, packet, type == PACKET_AND);
    case PACKET_VENDOR:
        return run_vendor(queue, shared, packet);
    default:
        fail_packet(queue, shared, ERROR_PACKET, "no packet that a GPU takes");
        return false;
    }
}

static bool start_queue(struct queue *queue, const struct queue_record *shared)
{
    const struct chip *chip = queue->gpu->chip;
    const char *flaw = NULL;
    if (shared->read_index_offset != offsetof(struct queue_record, read_index))
        flaw = "does not give the offset of its read index";
    else if (queue->args.read_pointer - queue->args.write_pointer != 72)
        flaw = "does not hold its write pointer";
    else if (!(shared->properties & RECORD_POINTERS_64))
        flaw = "does not ask for 64-bit pointers";
    else if (shared->last_cu != chip->cus - 1 ||
             shared->last_wave != chip->simds_per_cu * chip->waves_per_simd - 1)
        flaw = "misstates the chip's compute units or waves";
    if (flaw) {
        violation("the record of queue %u %s", queue->args.queue_id, flaw);
        queue->stall = HALTED;
    }
    /* The firmware reads this bit only here: at the first packet after the queue is mapped. */
    queue->profiling = shared->properties & RECORD_PROFILING;
    return queue->started = !flaw;
}

/* Polling can miss the highest of several values rung, so any ring announces the write index. */
static bool packet_announced(struct queue *queue, const struct queue_record *shared)
{
    u64 rung;
    if (queue->next >= queue->limit && take_doorbell(queue, &rung)) {
        queue->limit = __atomic_load_n(&shared->write_index, __ATOMIC_ACQUIRE);
        if (rung + 1 > queue->limit)
            violation("queue %u was rung with %" PRIu64 ", but its write index is %" PRIu64,
                      queue->args.queue_id, rung, queue->limit);
    }
    return queue->next < queue->limit && (queue->started || start_queue(queue, shared));
}

static bool scratch_lent(const struct queue *queue)
{
    return queue->running_count && queue->running[queue->running_count - 1].returns_scratch;
}

bool step_aql(struct queue *queue, u64 now)
{
    struct queue_record *shared = reach_record(queue);
    if (!shared)
        return false;
    step_waves(queue, shared, now);
    if (queue->stall == HALTED || queue->gpu->stopped)
        return false;
    if (finish_due(queue, shared, now))
        return true;
    if (queue->stall)
        return resume(queue, shared);
    if (queue->running_count == MAX_RUNNING || scratch_lent(queue) ||
        !packet_announced(queue, shared))
        return false;

    u64 address = queue->args.ring + queue->next * 64 % queue->args.ring_bytes;
    union packet *slot = reach(queue->gpu, address, 64, EXECUTE, "a ring");
    if (!slot || !check_reach(queue->gpu, address, 64, WRITE, "a ring"))
        return false;
    u16 header = __atomic_load_n(&slot->header, __ATOMIC_ACQUIRE);
    if ((u8)header == PACKET_INVALID || (header & BARRIER_BIT && queue->running_count))
        return false;
    union packet packet = *slot;
    struct running running = {.id = queue->next, .completion = packet.completion};
    if (queue->profiling)
        running.start_ticks = gpu_ticks(queue->gpu);
    if (!run_packet(queue, shared, &packet, &running) || queue->gpu->stopped)
        return false;

    model.counts[COUNT_packets]++;
    queue->dependencies_met = 0;
    __atomic_store_n(&slot->header, PACKET_INVALID, __ATOMIC_RELAXED);
    __atomic_store_n(&shared->read_index, ++queue->next, __ATOMIC_RELEASE);
    if ((u8)header == PACKET_DISPATCH) {
        queue->running[queue->running_count++] = running;
        return true;
    }
    record("packet queue=%u id=%" PRIu64 " header=%#x setup=%#x completion=%#" PRIx64,
           queue->args.queue_id, running.id, header, packet.setup, packet.completion);
    complete(queue, packet.completion, running.start_ticks);
    return true;
}
