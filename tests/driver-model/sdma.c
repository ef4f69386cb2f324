/* The copy engine. */
#include "model.h"

enum { NOP = 0, COPY = 1, FENCE = 5, TRAP = 6, POLL = 8, ATOMIC = 10, FILL = 11, TIMESTAMP = 13,
       CACHE = 17, COPY_RECTANGLE = 4 << 8 | COPY, LONGEST_PACKET = 13, ADD_64 = 47 };

static bool reject(struct queue *queue, const char *why, u64 detail)
{
    violation("SDMA queue %u at byte %" PRIu64 ": %s (%#" PRIx64 ")", queue->args.queue_id,
              queue->next, why, detail);
    queue->stall = HALTED;
    return false;
}

/* In dwords; 0 for what this chip does not take. */
static u32 packet_length(const struct chip *chip, u32 header)
{
    switch (header & 0xFFFF) {
    case NOP: return 1 + (header >> 16 & 0x3FFF);
    case COPY: return 7;
    case COPY_RECTANGLE: return 13;
    case FENCE: return 4;
    case TRAP: return 2;
    case POLL: return 6;
    case ATOMIC: return header >> 25 == ADD_64 ? 8 : 0;
    case FILL: return header >> 30 == 2 ? 5 : 0;
    case 2 << 8 | TIMESTAMP: return 3;
    case 1 << 8 | CACHE: return generation(chip) >= 10 ? 5 : 0;
    default: return 0;
    }
}

/* The address of row `y` of slice `z`, from one side's five dwords of a rectangle packet. */
static u64 row_address(const u32 *side, bool gfx12, u32 element, u64 y, u64 z)
{
    u32 mask = gfx12 ? 0xFFFF : 0x3FFF;
    u64 pitch = (side[3] >> (gfx12 ? 16 : 13)) + 1, slice = (u64)side[4] + 1;
    y += side[2] >> 16 & mask;
    z += side[3] & (gfx12 ? 0x3FFF : 0x7FF);
    return join(side) + ((side[2] & mask) + y * pitch + z * slice) * element;
}

/* The GPU in whose VRAM `address` is, if any. */
static const struct gpu *vram_owner(struct gpu *gpu, u64 address)
{
    const struct range *range = ranges_overlap(&gpu->space, address, address + 1);
    return range && range->buffer->flags & MEMORY_VRAM ? range->buffer->owner : NULL;
}

/* Engine 0 of gfx90a may write only its own GPU's memory, and read no peer's. */
static bool engine_may_copy(struct queue *queue, u64 to, u64 from)
{
    struct gpu *gpu = queue->gpu;
    if (gpu->chip->target != 90010 || queue->args.sdma_engine != 0)
        return true;
    const struct gpu *source = vram_owner(gpu, from);
    return (vram_owner(gpu, to) == gpu && (!source || source == gpu)) ||
           reject(queue, "engine 0 of this chip copies only into its own GPU", to);
}

static bool copy_rectangle(struct queue *queue, const u32 *words)
{
    struct gpu *gpu = queue->gpu;
    if ((words[1] | words[6]) % 4 || words[0] >> 29 > 4)
        return reject(queue, "a rectangle with a misaligned base or too large an element", words[0]);
    if (!engine_may_copy(queue, join(&words[6]), join(&words[1])))
        return false;
    bool gfx12 = generation(gpu->chip) >= 12;
    u32 element = 1 << (words[0] >> 29), mask = gfx12 ? 0xFFFF : 0x3FFF;
    for (u32 z = 0; z <= (words[12] & (gfx12 ? 0x3FFF : 0x7FF)); z++)
        for (u32 y = 0; y <= (words[11] >> 16 & mask); y++)
            if (!gpu_copy(gpu, row_address(&words[6], gfx12, element, y, z),
                          row_address(&words[1], gfx12, element, y, z),
                          ((words[11] & mask) + 1) * element))
                return false;
    return true;
}

static void *reach_word(struct queue *queue, const u32 *words, u32 bytes, enum access access)
{
    u64 address = join(&words[1]);
    if (address % bytes == 0)
        return reach(queue->gpu, address, bytes, access, "the word of an SDMA packet");
    reject(queue, "a misaligned address", address);
    return NULL;
}

static bool add(struct queue *queue, const u32 *words)
{
    u64 *word = reach_word(queue, words, 8, WRITE), address = join(&words[1]);
    const struct range *range = ranges_overlap(&queue->gpu->space, address, address + 1);
    if (word && machine.no_atomics && !(range && range->buffer->flags & MEMORY_VRAM))
        return reject(queue, "the link to the host carries no atomics", address);
    if (word)
        __atomic_fetch_add(word, join(&words[3]), __ATOMIC_SEQ_CST);
    return word;
}

/* Returns false while the packet has to wait, or if it stops the queue. */
static bool run_packet(struct queue *queue, const u32 *words)
{
    struct gpu *gpu = queue->gpu;
    u32 id = queue->args.queue_id;
    void *word;
    switch ((u8)words[0]) {
    case COPY:
        if ((u16)words[0] == COPY_RECTANGLE)
            return copy_rectangle(queue, words);
        if (words[1] >> gpu->chip->sdma_count_bits)
            return reject(queue, "a copy too long for one packet", words[1]);
        if (!engine_may_copy(queue, join(&words[5]), join(&words[3])))
            return false;
        record("copy queue=%u to=%#" PRIx64 " from=%#" PRIx64 " bytes=%u", id, join(&words[5]),
               join(&words[3]), words[1] + 1);
        return gpu_copy(gpu, join(&words[5]), join(&words[3]), words[1] + 1);
    case FILL:
        if (words[1] % 4 || words[4] >> 22)
            return reject(queue, "a misaligned or overlong fill", words[4]);
        record("fill queue=%u to=%#" PRIx64 " pattern=%#x bytes=%u", id, join(&words[1]), words[3],
               (words[4] & ~3) + 4);
        return gpu_fill(gpu, join(&words[1]), words[3], (words[4] & ~3) + 4);
    case FENCE:
        if ((word = reach_word(queue, words, 4, WRITE)))
            __atomic_store_n((u32 *)word, words[3], __ATOMIC_SEQ_CST);
        return word;
    case TIMESTAMP:
        if ((word = reach_word(queue, words, 8, WRITE)))
            __atomic_store_n((u64 *)word, gpu_ticks(gpu), __ATOMIC_RELEASE);
        return word;
    case POLL:
        if (!(words[0] >> 31)) /* Of a register: an HDP flush. */
            return true;
        /* AMD's runtime works around the erratum by polling twice. aqlite must not poll at all. */
        model.counts[COUNT_sdma_polls]++;
        word = reach_word(queue, words, 4, READ);
        return word && compare(words[0] >> 28,
                               __atomic_load_n((u32 *)word, __ATOMIC_ACQUIRE) & words[4], words[3]);
    case ATOMIC:
        return add(queue, words);
    case TRAP:
        interrupt(words[1] & 0xFFFFFFF);
        return true;
    default:
        return true;
    }
}

static bool take_write_pointer(struct queue *queue)
{
    u64 rung;
    if (!take_doorbell(queue, &rung))
        return true;
    const u64 *stored = reach(queue->gpu, queue->args.write_pointer, 8, READ, "a write pointer");
    if (!stored)
        return false;
    if (rung % 4 || rung < queue->limit || rung > __atomic_load_n(stored, __ATOMIC_ACQUIRE))
        return reject(queue, "the doorbell's value is not a new write pointer", rung);
    if (rung - queue->next >= queue->args.ring_bytes)
        return reject(queue, "the ring has overflowed", rung);
    queue->limit = rung;
    return true;
}

bool step_sdma(struct queue *queue)
{
    u32 words[LONGEST_PACKET], ring_bytes = queue->args.ring_bytes;
    if (!take_write_pointer(queue) || queue->next == queue->limit)
        return false;
    const u32 *ring = reach(queue->gpu, queue->args.ring, ring_bytes, EXECUTE, "an SDMA ring");
    u64 *read_pointer = reach(queue->gpu, queue->args.read_pointer, 8, WRITE, "a read pointer");
    if (!ring || !read_pointer)
        return false;
    u32 header = ring[queue->next % ring_bytes / 4];
    u32 length = packet_length(queue->gpu->chip, header);
    if (!length || 4 * length > queue->limit - queue->next)
        return reject(queue, "an unknown or unfinished packet", header);
    for (u32 i = 0; i < smaller(length, LONGEST_PACKET); i++)
        words[i] = ring[(queue->next + 4 * i) % ring_bytes / 4];
    if (!run_packet(queue, words))
        return false;
    model.counts[COUNT_sdma_packets]++;
    queue->next += 4 * length;
    __atomic_store_n(read_pointer, queue->next, __ATOMIC_RELEASE);
    return true;
}
