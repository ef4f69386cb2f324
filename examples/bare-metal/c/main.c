/* C firmware on the freestanding libaqlite.a, with no libc.
 *
 * Core 0 submits kernels to an intercept queue, whose interceptor cuts each one into chunks.
 * Core 1 runs the packet processor. */
#include "board.h"
#include "device.h"

#include <aqlite/freestanding.h>
#include <stdatomic.h>

#define NUMBERS 100000
#define SUBMISSIONS 10
#define CHUNK 500
#define CHUNKS (NUMBERS / SUBMISSIONS / CHUNK)
#define EXPECTED 0x67b121fd /* What zlib gives for the same text. */
#define PATIENCE_NS 20000000000
#define CHECKSUM_KERNEL 1

typedef hsa_kernel_dispatch_packet_t packet_t;

static aqlite_signal_storage_t signals[10];
static const aqlite_platform_t platform = {
    .size = sizeof platform, .signals = signals, .signal_count = sizeof signals / sizeof *signals,
    .now = board_now, .thread_id = board_thread_id, .wait = board_wait, .wake = board_wake,
    .translate_signal = device_translate,
};
/* The agent's ring is smaller than one rewrite, so the overflow is used. */
static _Alignas(256) packet_t agent_ring[8], proxy_ring[4], overflow[CHUNKS];
static aqlite_queue_storage_t agent_storage, proxy_storage;
static hsa_queue_t *agent_queue, *proxy;
static aqlite_intercept_t intercept;
static aqlite_processor_t processor;
static aqlite_self_check_t self_check; /* In the same memory as the rings. */
static atomic_bool is_set_up, has_followed;
static atomic_uint errors_logged;

/* The kernel's argument: how far the text has got. */
static struct checksum {
    uint32_t crc, dispatches;
} checksum = {.crc = UINT32_MAX};

static uint32_t add_digits(uint32_t crc, uint32_t number) {
    if (number >= 10) crc = add_digits(crc, number / 10);
    crc ^= '0' + number % 10;
    for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
    return crc;
}

/* Each work-item adds one number. The packet's spare field says where the chunk starts. */
static hsa_status_t run_kernel(const packet_t *packet, void *data) {
    (void)data;
    if (packet->kernel_object != CHECKSUM_KERNEL) return HSA_STATUS_ERROR_INVALID_CODE_OBJECT;
    struct checksum *state = packet->kernarg_address;
    for (uint32_t x = 0; x < packet->grid_size_x; x++) state->crc = add_digits(state->crc, packet->reserved2 + x);
    state->dispatches++;
    return HSA_STATUS_SUCCESS;
}

/* Only a dispatch's last chunk completes its signal. */
static void cut_into_chunks(const void *packets, size_t count, uint64_t index, void *writer, void *data) {
    (void)index, (void)data;
    for (const packet_t *whole = packets; count--; whole++) {
        for (uint32_t first = 0; first < whole->grid_size_x; first += CHUNK) {
            packet_t chunk = *whole;
            chunk.reserved2 += first;
            chunk.grid_size_x -= first;
            if (chunk.grid_size_x > CHUNK) chunk.grid_size_x = CHUNK, chunk.completion_signal.handle = 0;
            MUST(aqlite_hook_write(writer, &chunk, 1));
        }
    }
}

static hsa_status_t submit(uint64_t kernel, uint32_t first, uint32_t count, hsa_signal_t done) {
    packet_t packet = {
        .header = HSA_PACKET_TYPE_KERNEL_DISPATCH << HSA_PACKET_HEADER_TYPE | 1 << HSA_PACKET_HEADER_BARRIER |
                  HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
                  HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE,
        .setup = 1,
        .workgroup_size_x = 100, .workgroup_size_y = 1, .workgroup_size_z = 1,
        .grid_size_x = count, .grid_size_y = 1, .grid_size_z = 1,
        .kernel_object = kernel,
        .kernarg_address = &checksum,
        .reserved2 = first,
        .completion_signal = done,
    };
    return aqlite_queue_submit(proxy, &packet, 1, PATIENCE_NS);
}

static const aqlite_hook_t hook = {.intercept = cut_into_chunks};

static void print_message(aqlite_log_level_t level, const char *message, void *data) {
    (void)data;
    errors_logged += level == AQLITE_LOG_ERROR;
    board_print("aqlite: ");
    board_print(message);
    board_print("\n");
}

static void set_up(void) {
    static const aqlite_executor_t executor = {.size = sizeof executor, .kernel = run_kernel};
    MUST(aqlite_platform_init(&platform));
    MUST(aqlite_log_set_callback(print_message, NULL));
    MUST(aqlite_self_check_init(&self_check));
    MUST(aqlite_queue_init(&agent_storage, agent_ring, 8, &agent_queue));
    MUST(aqlite_queue_init(&proxy_storage, proxy_ring, 4, &proxy));
    MUST(aqlite_intercept_init(&intercept, proxy, agent_queue, overflow, CHUNKS));
    MUST(aqlite_hook_attach(&intercept, &hook, NULL));
    MUST(aqlite_processor_init(&processor, agent_queue, &executor));
}

static void report(const char *what, uint64_t value, const char *unit) {
    board_print(what);
    board_print_number(value, 10, 1);
    board_print(unit);
}

static void print_queue(const char *name, const hsa_queue_t *queue) {
    board_print(name);
    report(" queue: size ", queue->size, "");
    report(", read ", hsa_queue_load_read_index_relaxed(queue), "");
    report(", write ", hsa_queue_load_write_index_relaxed(queue), "\n");
}

/* What goes wrong ends with a status, never with a hang. */
static void check_errors(hsa_signal_t done) {
    hsa_signal_t spare;
    REQUIRE(aqlite_self_check_init(NULL) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
    REQUIRE(aqlite_self_check_lead(NULL, 1, PATIENCE_NS) && aqlite_self_check_lead(&self_check, 1, PATIENCE_NS));
    REQUIRE(hsa_signal_create(0, 0, NULL, &spare) == HSA_STATUS_ERROR_OUT_OF_RESOURCES);
    uint64_t ids[AQLITE_MAX_HOOKS];
    for (int i = 1; i < AQLITE_MAX_HOOKS; i++) MUST(aqlite_hook_attach(&intercept, &hook, &ids[i]));
    REQUIRE(aqlite_hook_attach(&intercept, &hook, NULL) == HSA_STATUS_ERROR_OUT_OF_RESOURCES);
    for (int i = 1; i < AQLITE_MAX_HOOKS; i++) MUST(aqlite_hook_detach(&intercept, ids[i]));
    hsa_signal_store_relaxed(done, 1);
    REQUIRE(aqlite_signal_wait(done, HSA_SIGNAL_CONDITION_EQ, 0, 1000000, NULL) == HSA_STATUS_ERROR_RESOURCE_BUSY);
    MUST(submit(CHECKSUM_KERNEL + 1, 0, 1, done));
    hsa_status_t cause = aqlite_signal_wait(done, HSA_SIGNAL_CONDITION_EQ, 0, PATIENCE_NS, NULL);
    REQUIRE(cause == HSA_STATUS_ERROR_INVALID_CODE_OBJECT && aqlite_queue_status(agent_queue) == cause);
    REQUIRE(hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_EQ, 0, 1000000, HSA_WAIT_STATE_BLOCKED) == 1);
    while (errors_logged == 0) {} /* The processor logs the fault. */
}

/* A structure from another version of the header gets as far as the refusal of a second set-up,
 * unless it asks for something unknown. */
static void check_versions(void) {
    static struct { aqlite_platform_t known; size_t added; } machine;
    static struct { aqlite_executor_t known; size_t added; } runner = {.known.size = sizeof runner};
    static const aqlite_hook_t hook = {.intercept = cut_into_chunks, .reserved = {0, 1}};
    static aqlite_processor_t second;
    machine.known = platform;
    machine.known.size = sizeof machine;
    REQUIRE(aqlite_platform_init(&machine.known) == HSA_STATUS_ERROR_INVALID_RUNTIME_STATE);
    REQUIRE(aqlite_processor_init(&second, agent_queue, &runner.known) == HSA_STATUS_ERROR_INVALID_QUEUE);
    machine.added = runner.added = 1;
    REQUIRE(aqlite_platform_init(&machine.known) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
    REQUIRE(aqlite_processor_init(&second, agent_queue, &runner.known) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
    REQUIRE(aqlite_hook_attach(&intercept, &hook, NULL) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
    machine.known.wake = NULL; /* `wait` alone would be invalid, if it were seen. */
    machine.known.size = offsetof(aqlite_platform_t, wait);
    REQUIRE(aqlite_platform_init(&machine.known) == HSA_STATUS_ERROR_INVALID_RUNTIME_STATE);
}

_Noreturn void core_main(size_t core) {
    if (core == 1) {
        while (!is_set_up) {}
        aqlite_self_check_follow(&self_check, PATIENCE_NS); /* Core 0 reports whatever it finds. */
        has_followed = true;
        for (;;) aqlite_processor_step(&processor, UINT64_MAX);
    }
    set_up();
    is_set_up = true;
    const char *flaw = aqlite_self_check_lead(&self_check, 1000, PATIENCE_NS);
    if (flaw) board_fail(flaw);
    board_print("self-check passed\n");
    device_check();

    hsa_signal_t done;
    MUST(hsa_signal_create(SUBMISSIONS, 0, NULL, &done));
    while (!has_followed) {}
    uint32_t earlier_wake_ups = board_wake_ups(1);
    while (!board_is_asleep(1)) {}
    for (uint32_t first = 0; first < NUMBERS; first += NUMBERS / SUBMISSIONS)
        MUST(submit(CHECKSUM_KERNEL, first, NUMBERS / SUBMISSIONS, done));
    hsa_signal_value_t left =
        hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_EQ, 0, PATIENCE_NS, HSA_WAIT_STATE_BLOCKED);
    REQUIRE(left == 0);
    uint32_t wake_ups = board_wake_ups(1) - earlier_wake_ups;

    board_print("crc32 ");
    board_print_number(~checksum.crc, 16, 8);
    board_print("\n");
    print_queue("proxy", proxy);
    print_queue("agent", agent_queue);
    report("", checksum.dispatches, " dispatches, ");
    report("", wake_ups, " wake-ups by interrupt\n");
    check_errors(done);
    check_versions();
    report("peak stack: ", board_peak_stack(0), " bytes on the submitter, ");
    report("", board_peak_stack(1), " on the processor\n");
    REQUIRE(~checksum.crc == EXPECTED && checksum.dispatches == NUMBERS / CHUNK && wake_ups > 0);

    /* HSA's wait has no way to report failed work, so without a timeout it aborts. */
    board_expects_abort = true;
    hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED);
    board_exit(false);
}
