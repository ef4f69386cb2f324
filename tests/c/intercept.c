/* Intercept queues through the C writer. */
#include "client.h"

typedef hsa_kernel_dispatch_packet_t packet_t;
typedef hsa_amd_queue_intercept_packet_writer writer_t;

/* The arguments of the dispatches that have run, in order. */
static uintptr_t ran[1024];
static _Atomic int ran_count;

static void record(aqlite_workgroup_t *group, void *data UNUSED) { ran[ran_count++] = (uintptr_t)group->arguments; }

static hsa_queue_t *intercept_queue(void) { return new_queue(hsa_amd_queue_intercept_create, cpu_agent(), NULL); }

static bool is_dispatch(const packet_t *packet) { return (uint8_t)packet->header == HSA_PACKET_TYPE_KERNEL_DISPATCH; }

/* Turns a dispatch with argument n into `copies` of them, with arguments n * copies onwards. */
static void multiply(const void *packets, uint64_t count, uint64_t index UNUSED, void *copies, writer_t write)
{
    for (const packet_t *packet = packets; count--; packet++) {
        if (!is_dispatch(packet)) {
            write(packet, 1);
            continue;
        }
        for (uintptr_t copy = 0; copy < (uintptr_t)copies; copy++) {
            packet_t changed = *packet;
            changed.kernarg_address = (void *)((uintptr_t)packet->kernarg_address * (uintptr_t)copies + copy);
            write(&changed, 1);
        }
    }
}

CASE(stacked_rewrites_larger_than_the_ring_run_in_order)
{
    hsa_queue_t *queue = intercept_queue();
    hsa_signal_t gate = new_signal(1);
    OK(hsa_amd_queue_intercept_register(queue, multiply, (void *)10));
    OK(hsa_amd_queue_intercept_register(queue, multiply, (void *)20));
    barrier(queue, gate, NO_SIGNAL);
    for (uintptr_t n = 0; n < 3; n++)
        dispatch(queue, kernel(record), 1, (void *)n, NO_SIGNAL);
    hsa_signal_store_screlease(gate, 0);
    drain(queue);
    EQUAL(ran_count, 600);
    for (int i = 0; i < 600; i++)
        EQUAL(ran[i], i);
}

static char trail[64];

static void sign(const void *packets, uint64_t count, uint64_t index, void *letter, writer_t write)
{
    sprintf(trail + strlen(trail), "%s%d", (char *)letter, (int)index);
    write(packets, count);
}

CASE(the_newest_runs_first_and_a_removed_one_not_at_all)
{
    hsa_queue_t *queue = intercept_queue();
    aqlite_interceptor_t b;
    drain(queue);
    OK(hsa_amd_queue_intercept_register(queue, sign, "a"));
    OK(aqlite_interceptor_add(queue, sign, "b", &b));
    OK(aqlite_interceptor_add(queue, sign, "c", NULL));
    drain(queue);
    OK(aqlite_interceptor_remove(queue, b));
    drain(queue);
    EQUAL(strcmp(trail, "c1b1a1c2a2"), 0);

    FAILS(INVALID_ARGUMENT, aqlite_interceptor_remove(queue, b));
    FAILS(INVALID_ARGUMENT, hsa_amd_queue_intercept_register(queue, NULL, NULL));
    FAILS(INVALID_ARGUMENT, hsa_amd_queue_intercept_register(NULL, sign, NULL));
    FAILS(INVALID_QUEUE, hsa_amd_queue_intercept_register(new_queue(hsa_queue_create, cpu_agent(), NULL), sign, NULL));
    int added = 2;
    while (hsa_amd_queue_intercept_register(queue, multiply, (void *)1) == HSA_STATUS_SUCCESS)
        added++;
    EQUAL(added, 16);
    FAILS(OUT_OF_RESOURCES, hsa_amd_queue_intercept_register(queue, multiply, (void *)1));
}

static void note_place(const amd_aql_intercept_marker_t *marker, hsa_queue_t *wrapped, uint64_t id)
{
    EQUAL(hsa_queue_load_write_index_relaxed(wrapped), id);
    *(uint64_t *)marker->user_data[0] = id;
}

static void mark(const void *packets, uint64_t count, uint64_t index UNUSED, void *place, writer_t write)
{
    write(&(amd_aql_intercept_marker_t){.format = AMD_AQL_FORMAT_INTERCEPT_MARKER, .callback = note_place,
                                        .user_data = {(uintptr_t)place}}, 1);
    write(packets, count);
}

CASE(a_marker_learns_the_next_packet_s_place_and_takes_none)
{
    hsa_queue_t *queue = intercept_queue();
    uint64_t place = 99;
    OK(hsa_amd_queue_intercept_register(queue, mark, &place));
    for (int id = 0; id < 3; id++) {
        drain(queue);
        EQUAL(place, id);
    }
}

static writer_t kept_writer;

/* Submits to another intercept queue, and only then passes its own packets on. */
static void detour(const void *packets, uint64_t count, uint64_t index UNUSED, void *other, writer_t write)
{
    dispatch(other, kernel(record), 1, (void *)1, NO_SIGNAL);
    kept_writer = write;
    write(NULL, 0);
    write(packets, count);
}

CASE(the_writer_survives_a_submission_to_another_queue_and_is_inert_afterwards)
{
    hsa_queue_t *queue = intercept_queue(), *other = intercept_queue();
    OK(hsa_amd_queue_intercept_register(other, multiply, (void *)2));
    OK(hsa_amd_queue_intercept_register(queue, detour, other));
    drain(queue);
    packet_t stray = dispatch_packet(kernel(record), 1, NULL, NO_SIGNAL);
    kept_writer(&stray, 1);
    drain(other);
    CHECK(ran_count == 2 && ran[0] == 2 && ran[1] == 3);
}

static void misalign(const void *packets, uint64_t count, uint64_t index UNUSED, void *data UNUSED, writer_t write)
{
    _Alignas(64) char bytes[3 * 64];
    EQUAL(count, 1);
    memcpy(bytes + 4, packets, 64);
    memcpy(bytes + 68, packets, 64);
    write(bytes + 4, is_dispatch(packets) ? 2 : 1);
}

CASE(written_packets_need_no_alignment)
{
    hsa_queue_t *queue = intercept_queue();
    OK(hsa_amd_queue_intercept_register(queue, misalign, NULL));
    dispatch(queue, kernel(record), 1, (void *)5, NO_SIGNAL);
    drain(queue);
    CHECK(ran_count == 2 && ran[0] == 5 && ran[1] == 5);
}

static void destroy_own_queue(const void *packets, uint64_t count, uint64_t index UNUSED, void *queue, writer_t write)
{
    OK(hsa_queue_destroy(queue));
    write(packets, count);
}

CASE(an_interceptor_may_destroy_its_queue)
{
    hsa_queue_t *queue = intercept_queue();
    OK(hsa_amd_queue_intercept_register(queue, destroy_own_queue, queue));
    barrier(queue, NO_SIGNAL, NO_SIGNAL);
    FAILS(INVALID_QUEUE, hsa_queue_destroy(queue));
}

static _Atomic long counted[2];

static void count_packets(const void *packets, uint64_t count, uint64_t index UNUSED, void *total, writer_t write)
{
    *(_Atomic long *)total += count;
    write(packets, count);
}

static void *flood(void *total)
{
    hsa_queue_t *queue = intercept_queue();
    OK(hsa_amd_queue_intercept_register(queue, count_packets, total));
    for (int i = 0; i < 20000; i++)
        barrier(queue, NO_SIGNAL, NO_SIGNAL);
    drain(queue);
    return NULL;
}

CASE(each_thread_has_its_own_writer)
{
    pthread_t thread = spawn(flood, &counted[0]);
    flood(&counted[1]);
    pthread_join(thread, NULL);
    CHECK(counted[0] == 20001 && counted[1] == 20001);
}
