/* Rings and signals that are shared with a device, which a timer interrupt plays here. */
#include "device.h"
#include "board.h"

#include <aqlite/freestanding.h>

#define SLOTS 4
/* Both rings have been in use, and their indices are about to carry into the upper half. */
#define FIRST_ID ((uint64_t)UINT32_MAX - 1)
/* The device sees our memory at this offset. */
#define BUS_OFFSET ((uint64_t)1 << 40)
#define PATIENCE_NS 20000000000
#define HEADER                                                                                             \
    (HSA_PACKET_TYPE_AGENT_DISPATCH | HSA_FENCE_SCOPE_AGENT << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE | \
     HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE)

typedef hsa_agent_dispatch_packet_t packet_t;

static struct ring {
    _Alignas(64) packet_t slots[SLOTS];
    uint64_t write_index, read_index, doorbell;
    aqlite_queue_storage_t storage;
} to_device, from_device;

static hsa_signal_t done;
static volatile bool has_interrupt;
static volatile uint32_t calls;

uint64_t device_translate(uint64_t handle) { return handle & ~BUS_OFFSET; }

static aqlite_ring_t describe(struct ring *ring) {
    ring->write_index = ring->read_index = FIRST_ID;
    for (int i = 0; i < SLOTS; i++) ring->slots[i].header = HSA_PACKET_TYPE_INVALID;
    return (aqlite_ring_t){.size = sizeof(aqlite_ring_t), .packet_count = SLOTS, .base = ring->slots,
                           .write_index = &ring->write_index, .read_index = &ring->read_index};
}

/* Takes a packet that the doorbell register has announced, and completes it with plain stores. */
static void consume(void) {
    if (to_device.doorbell < to_device.read_index) return;
    packet_t *packet = &to_device.slots[to_device.read_index++ % SLOTS];
    REQUIRE(packet->header == HEADER);
    packet->header = HSA_PACKET_TYPE_INVALID;
    int64_t *amd_signal = (int64_t *)(uintptr_t)device_translate(packet->completion_signal.handle);
    amd_signal[1]--;
    if (has_interrupt) MUST(aqlite_signal_notify(done));
}

static void flush(void *ring) {
    packet_t *packet = &((struct ring *)ring)->slots[(to_device.write_index - 1) % SLOTS];
    REQUIRE(packet->header == HSA_PACKET_TYPE_INVALID && packet->arg[0] == calls++);
}

static void submit_to_the_device(void) {
    hsa_queue_t *queue;
    aqlite_ring_t ring = describe(&to_device);
    ring.doorbell_register = &to_device.doorbell, ring.flush = flush, ring.data = &to_device;
    ring.packet_count = 3;
    REQUIRE(aqlite_queue_attach(&to_device.storage, &ring, &queue) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
    ring.packet_count = SLOTS;
    MUST(aqlite_queue_attach(&to_device.storage, &ring, &queue));

    /* With an interrupt, and then without. A wait that nothing wakes would use up its patience. */
    packet_t packet = {.header = HEADER, .completion_signal = {done.handle + BUS_OFFSET}};
    for (int round = 0; round < 2; round++) {
        has_interrupt = round == 0;
        if (!has_interrupt) MUST(aqlite_signal_mark_polled(done));
        hsa_signal_store_relaxed(done, SLOTS);
        for (int i = 0; i < SLOTS; i++, packet.arg[0]++) MUST(aqlite_queue_submit(queue, &packet, 1, 0));
        REQUIRE(aqlite_queue_submit(queue, &packet, 1, 0) == HSA_STATUS_ERROR_RESOURCE_BUSY);
        uint64_t started = board_now();
        board_tick(consume);
        MUST(aqlite_signal_wait(done, HSA_SIGNAL_CONDITION_EQ, 0, PATIENCE_NS, NULL));
        board_tick(NULL);
        REQUIRE(board_now() - started < PATIENCE_NS);
    }
    REQUIRE(calls == 2 * SLOTS && hsa_queue_load_read_index_relaxed(queue) == FIRST_ID + 2 * SLOTS);
    MUST(aqlite_queue_raise(queue, HSA_STATUS_ERROR_EXCEPTION));
    REQUIRE(aqlite_queue_submit(queue, &packet, 1, 0) == HSA_STATUS_ERROR_EXCEPTION);
}

/* These three leave a digit each, in the order of their calls. */
static void fence(hsa_fence_scope_t scope, void *data) { (void)data, calls = calls * 10 + scope; }
static hsa_status_t call(const packet_t *packet, void *data) {
    (void)data, calls = calls * 10 + packet->type;
    return HSA_STATUS_SUCCESS;
}

/* The device has published a packet before we attach. */
static void serve_the_device(void) {
    static const aqlite_executor_t executor = {.size = sizeof executor, .call = call, .acquire = fence, .release = fence};
    static aqlite_processor_t processor;
    hsa_queue_t *queue;
    aqlite_ring_t ring = describe(&from_device);
    from_device.slots[from_device.write_index++ % SLOTS] =
        (packet_t){.header = HEADER, .type = 7, .completion_signal = {done.handle + BUS_OFFSET}};
    hsa_signal_store_relaxed(done, 1);
    calls = 0;
    MUST(aqlite_queue_attach(&from_device.storage, &ring, &queue));
    MUST(aqlite_processor_init(&processor, queue, &executor));
    MUST(aqlite_processor_step(&processor, 0));
    REQUIRE(calls == 172 && hsa_signal_load_relaxed(done) == 0 && from_device.read_index == FIRST_ID + 1);
}

/* Carries into the upper half at most additions, so that a torn one shows. */
#define STEP ((int64_t)UINT32_MAX - 4)

static void add(void) {
    hsa_signal_add_relaxed(done, STEP);
    calls++;
}

static void add_beside_a_handler(void) {
    int64_t additions = 0;
    calls = 0;
    board_tick(add);
    for (; calls < 200; additions++) hsa_signal_add_relaxed(done, STEP);
    board_tick(NULL);
    REQUIRE(hsa_signal_load_relaxed(done) == (additions + calls) * STEP);
}

void device_check(void) {
    MUST(hsa_signal_create(0, 0, NULL, &done));
    submit_to_the_device();
    serve_the_device();
    add_beside_a_handler();
    MUST(hsa_signal_destroy(done));
    REQUIRE(hsa_signal_destroy(done) == HSA_STATUS_ERROR_INVALID_SIGNAL);
    board_print("device rings and signal writes from an interrupt passed\n");
}
