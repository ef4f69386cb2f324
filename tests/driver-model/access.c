/* Memory as a GPU sees it: every access goes through that GPU's mappings and their rights. */
#include "model.h"

struct span { u8 *host; u64 bytes; bool present; };

/* The host memory behind `address`, and how far it goes on. `host` is null if access is denied. */
static struct span translate(struct gpu *gpu, u64 address, enum access access)
{
    static const u32 rights[] = {0, MEMORY_WRITABLE, MEMORY_EXECUTABLE};
    struct range *range = ranges_overlap(&gpu->space, address, address + 1);
    if (range) {
        struct buffer *buffer = range->buffer;
        if (buffer->orphaned || rights[access] & ~buffer->flags)
            return (struct span){.present = !buffer->orphaned};
        return (struct span){view_of(buffer) + (address - range->start), range->end - address, true};
    }
    range = ranges_overlap(&model.svm, address, address + 1);
    if (range && (range->svm.access | range->svm.in_place) & 1 << gpu->index) {
        bool denied = (access == WRITE && range->svm.flags & SVM_READ_ONLY) ||
                      (access == EXECUTE && !(range->svm.flags & SVM_EXECUTABLE));
        return (struct span){denied ? NULL : (u8 *)address, range->end - address, true};
    }
    if (!range && model.xnack && access != EXECUTE && cpu_mapped(address, 1) &&
        !ranges_overlap(&model.device_mappings, address, address + 1))
        return (struct span){(u8 *)address, PAGE - address % PAGE, true};
    return (struct span){0};
}

/* How many of the bytes at `address` the GPU gets through before it would fault. */
static u64 reachable_bytes(struct gpu *gpu, u64 address, u64 bytes, enum access access)
{
    u64 done = 0;
    for (struct span span; done < bytes && (span = translate(gpu, address + done, access)).host;)
        done += span.bytes;
    return smaller(done, bytes);
}

struct region region_at(struct gpu *gpu, u64 address)
{
    struct range *range = ranges_overlap(&gpu->space, address, address + 1);
    if (!range)
        range = ranges_overlap(&model.svm, address, address + 1);
    u64 start = range ? range->start : address & -PAGE;
    struct span span = translate(gpu, start, READ);
    return (struct region){start, span.bytes, span.host, translate(gpu, start, WRITE).host};
}

bool can_reach(struct gpu *gpu, u64 address, u64 bytes, enum access access)
{
    return reachable_bytes(gpu, address, bytes, access) == bytes;
}

static void raise_fault(struct gpu *gpu, u64 address, enum access access, const char *what)
{
    static const char *const verbs[] = {"read", "write", "execute"};
    bool present = translate(gpu, address, access).present;
    model.counts[COUNT_faults]++;
    record("fault gpu=%u address=%#" PRIx64 " : %s", gpu->index, address, what);
    dprintf(STDERR_FILENO, "driver model: page fault: GPU %u may not %s %s at %#" PRIx64 "\n",
            gpu->index, verbs[access], what, address);
    stop_gpu(gpu, EVENT_FAULT,
             (union event_data){.fault = {.not_present = !present,
                                          .read_only = present && access == WRITE,
                                          .no_execute = present && access == EXECUTE,
                                          .address = address & -PAGE,
                                          .gpu_id = gpu->id}});
}

bool check_reach(struct gpu *gpu, u64 address, u64 bytes, enum access access, const char *what)
{
    u64 good = gpu->stopped ? 0 : reachable_bytes(gpu, address, bytes, access);
    if (good < bytes && !gpu->stopped)
        raise_fault(gpu, address + good, access, what);
    return good == bytes;
}

/* For records, which lie within one mapping. */
void *reach(struct gpu *gpu, u64 address, u64 bytes, enum access access, const char *what)
{
    struct span span = translate(gpu, address, access);
    if (span.host && span.bytes >= bytes)
        return span.host;
    if (check_reach(gpu, address, bytes, access, what) && span.host == (u8 *)address)
        return span.host; /* Neighbouring SVM ranges. */
    if (!gpu->stopped)
        raise_fault(gpu, address + span.bytes, access, what);
    return NULL;
}

static bool transfer(struct gpu *gpu, u64 address, u8 *host, u64 bytes, enum access access)
{
    if (!can_reach(gpu, address, bytes, access))
        return false;
    for (u64 done = 0, part; done < bytes; done += part) {
        struct span span = translate(gpu, address + done, access);
        part = smaller(span.bytes, bytes - done);
        if (access == WRITE)
            memmove(span.host, host + done, part);
        else
            memmove(host + done, span.host, part);
    }
    return true;
}

bool peek(struct gpu *gpu, u64 address, void *to, u64 bytes)
{
    return transfer(gpu, address, to, bytes, READ);
}

bool gpu_copy(struct gpu *gpu, u64 to, u64 from, u64 bytes)
{
    if (!check_reach(gpu, from, bytes, READ, "a copy's source") ||
        !check_reach(gpu, to, bytes, WRITE, "a copy's destination"))
        return false;
    for (u64 done = 0, part; done < bytes; done += part) {
        struct span source = translate(gpu, from + done, READ);
        part = smaller(source.bytes, bytes - done);
        transfer(gpu, to + done, source.host, part, WRITE);
    }
    return true;
}

bool gpu_fill(struct gpu *gpu, u64 to, u32 pattern, u64 bytes)
{
    u32 block[1024];
    if (!check_reach(gpu, to, bytes, WRITE, "a fill's destination"))
        return false;
    for (size_t i = 0; i < LENGTH(block); i++)
        block[i] = pattern;
    for (u64 done = 0; done < bytes; done += sizeof block)
        transfer(gpu, to + done, (u8 *)block, smaller(sizeof block, bytes - done), WRITE);
    return true;
}

struct signal *reach_signal(struct gpu *gpu, u64 handle)
{
    struct signal *signal = reach(gpu, handle, sizeof *signal, WRITE, "a signal");
    if (signal && (handle % 64 || signal->kind != 1)) {
        violation("%#" PRIx64 " is not an aligned user signal", handle);
        raise_fault(gpu, handle, WRITE, "what is no signal");
        return NULL;
    }
    return signal;
}

/* Adds or stores, then writes the mailbox and interrupts. */
void change_signal(struct gpu *gpu, struct signal *signal, bool add, int64_t operand)
{
    struct signal before = {.mailbox = signal->mailbox, .event_id = signal->event_id};
    if (add)
        __atomic_fetch_add(&signal->value, operand, __ATOMIC_SEQ_CST);
    else
        __atomic_store_n(&signal->value, operand, __ATOMIC_SEQ_CST);
    u64 *mailbox = before.mailbox ? reach(gpu, before.mailbox, 8, WRITE, "a mailbox") : NULL;
    if (mailbox) {
        *mailbox = before.event_id;
        interrupt(before.event_id);
    }
}

/* The condition of an SDMA or PM4 poll. */
bool compare(u32 function, u32 value, u32 reference)
{
    const bool results[] = {true, value < reference, value <= reference, value == reference,
                            value != reference, value >= reference, value > reference, false};
    return results[function & 7];
}

bool driver_model_read(u32 gpu, u64 address, void *to, u64 bytes)
{
    lock();
    bool done = transfer(gpu_at(gpu), address, to, bytes, READ);
    unlock();
    return done;
}

bool driver_model_write(u32 gpu, u64 address, const void *from, u64 bytes)
{
    lock();
    bool done = transfer(gpu_at(gpu), address, (u8 *)from, bytes, WRITE);
    unlock();
    return done;
}

void driver_model_memory_fault(u32 gpu, u64 address)
{
    lock();
    raise_fault(gpu_at(gpu), address, READ, "the injected address");
    unlock();
}

void driver_model_memory_faults(u32 gpus)
{
    lock();
    for (u32 gpu = 0; gpu < machine.gpu_count; gpu++)
        if (gpus & 1u << gpu)
            raise_fault(gpu_at(gpu), 0, READ, "the injected address");
    unlock();
}
