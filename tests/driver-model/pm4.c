/* The PM4 commands that runtimes send inside an AQL packet. */
#include "model.h"

enum { NOP = 0x10, ATOMIC_MEM = 0x1E, PRED_EXEC = 0x23, WRITE_DATA = 0x37, WAIT_REG_MEM = 0x3C,
       COPY_DATA = 0x40, DMA_DATA = 0x50, ACQUIRE_MEM = 0x58 };
enum { SWAP_64 = 39, FROM_ATOMIC = 6 };

static bool reject(struct queue *queue, const char *why, u32 header)
{
    violation("PM4 command %#x on queue %u %s", header, queue->args.queue_id, why);
    queue->stall = HALTED;
    return false;
}

static void acquire_memory(struct gpu *gpu, const u32 *words)
{
    bool instructions = generation(gpu->chip) == 9 ? words[1] & 1 << 29 : words[7] & 3;
    if (!instructions)
        return;
    u64 first = join(&words[4]), units = join(&words[2]);
    model.counts[COUNT_cache_invalidations]++;
    for (size_t i = 0; i < LENGTH(gpu->instruction_cache); i++)
        if (gpu->instruction_cache[i].address / 256 - first < units)
            gpu->instruction_cache[i].address = 0;
}

/* Returns false while the command has to wait, or if it stops the queue. */
static bool run_command(struct queue *queue, const u32 *words, u32 length, bool on_one_xcc)
{
    struct gpu *gpu = queue->gpu;
    u8 opcode = words[0] >> 8;
    u32 bytes;
    void *target;
    if (opcode == NOP || (opcode == PRED_EXEC && length == 2 && gpu->chip->xccs > 1))
        return true;
    if (opcode == ACQUIRE_MEM && length == (generation(gpu->chip) == 9 ? 7 : 8)) {
        acquire_memory(gpu, words);
        return true;
    }
    if (opcode == ATOMIC_MEM && length == 9 && (words[1] & 0x7F) == SWAP_64) {
        if (!on_one_xcc)
            return reject(queue, "would run on every XCC", words[0]);
        if ((target = reach(gpu, join(&words[2]), 8, WRITE, "an atomic's target")))
            queue->pm4_result = __atomic_exchange_n((u64 *)target, join(&words[4]), __ATOMIC_SEQ_CST);
        return target;
    }
    if (opcode == COPY_DATA && length == 6 && (words[1] & 0xF) == FROM_ATOMIC) {
        bytes = words[1] & 1 << 16 ? 8 : 4;
        if ((target = reach(gpu, join(&words[4]), bytes, WRITE, "an atomic's result")))
            memcpy(target, &queue->pm4_result, bytes);
        return target;
    }
    if (opcode == WAIT_REG_MEM && length == 7 && words[1] & 1 << 4) {
        target = reach(gpu, join(&words[2]), 4, READ, "a polled word");
        return target && compare(words[1], __atomic_load_n((u32 *)target, __ATOMIC_ACQUIRE) & words[5],
                                 words[4]);
    }
    if (opcode == DMA_DATA && length == 7)
        return gpu_copy(gpu, join(&words[4]), join(&words[2]), words[6] & 0x3FFFFFF);
    if (opcode == WRITE_DATA && length >= 5) {
        bytes = 4 * (length - 4);
        if ((target = reach(gpu, join(&words[2]), bytes, WRITE, "written data")))
            memcpy(target, &words[4], bytes);
        return target;
    }
    return reject(queue, "is unknown or has the wrong length", words[0]);
}

/* Returns whether the buffer has run to its end. If not, a later call carries on. */
bool run_pm4(struct queue *queue, u64 address, u32 dwords)
{
    const u32 *words = reach(queue->gpu, address, 4 * dwords, EXECUTE, "a PM4 buffer");
    u32 predicated_until = queue->gpu->chip->xccs > 1 ? 0 : dwords;
    if (!words)
        return false;
    for (u32 at = 0, length; at < dwords; at += length) {
        length = (words[at] >> 16 & 0x3FFF) + 2;
        if (words[at] >> 30 != 3 || length > dwords - at)
            return reject(queue, "is malformed", words[at]);
        if ((u8)(words[at] >> 8) == PRED_EXEC && __builtin_popcount(words[at + 1] >> 24) == 1)
            predicated_until = at + 2 + (words[at + 1] & 0x3FFF);
        if (at < queue->pm4_done)
            continue;
        if (!run_command(queue, words + at, length, at + length <= predicated_until))
            return false;
        queue->pm4_done = at + length;
    }
    queue->pm4_done = 0;
    return true;
}
