/* Programs with streams, copies, links and deep kernels. The argument says which. */
#include "subject.h"

#include <sys/mman.h>
#include <ucontext.h>

#define FOREVER UINT64_MAX
#define NOINLINE __attribute__((noinline))

static aqlite_stream_t new_stream(const char *name)
{
    aqlite_stream_t stream;
    check(aqlite_stream_create(agent, NULL, &stream));
    check(aqlite_stream_set_name(stream, name));
    return stream;
}

static hsa_status_t do_nothing(void *data) { return (void)data, HSA_STATUS_SUCCESS; }
static hsa_status_t wait_on_host(void *signal) { return wait_for(*(hsa_signal_t *)signal), HSA_STATUS_SUCCESS; }
static void wait_in_kernel(aqlite_workgroup_t *group, void *signal) { (void)group, wait_on_host(signal); }
static void called_back(hsa_status_t status, void *data) { (void)data, check(status); }

/* Each dispatch ends only once the next has begun. */
static void relay(aqlite_workgroup_t *group, void *signal)
{
    hsa_signal_t begun = *(hsa_signal_t *)signal;
    static int calls;
    int count = __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED);
    (void)group, hsa_signal_add_screlease(begun, 1);
    if (count < 200)
        check(aqlite_signal_wait(begun, HSA_SIGNAL_CONDITION_GTE, count + 1, FOREVER, NULL));
}

static void overlap(void)
{
    hsa_queue_t *queue = new_queue();
    hsa_signal_t begun = new_signal(), done = new_signal();
    hsa_kernel_dispatch_packet_t packet = dispatch_1d(kernel("relay", relay, &begun), 1, NULL);
    packet.header &= ~(1 << HSA_PACKET_HEADER_BARRIER), packet.completion_signal = done;
    hsa_signal_store_relaxed(begun, 0), hsa_signal_store_relaxed(done, 200);
    for (int count = 0; count < 200; count++)
        submit(queue, &packet);
    wait_for(done);
}

static void named(void)
{
    static char from[400], to[400];
    hsa_queue_t *queue = new_queue();
    hsa_signal_t copied = new_signal(), done = new_signal();
    check(aqlite_queue_set_name(queue, "replaced"));
    barrier(queue, copied, done);
    check(hsa_memory_copy(to, from, 100));
    check(hsa_amd_memory_async_copy(to, agent, from, agent, 200, 0, NULL, copied));
    wait_for(done);
    check(aqlite_queue_set_name(queue, "plain"));

    aqlite_event_t event;
    aqlite_stream_t stream = new_stream(AWKWARD);
    check(aqlite_stream_fill(stream, from, 300, "x", 1, NULL, NULL));
    check(aqlite_stream_copy(stream, to, from, 400, NULL, NULL));
    check(aqlite_stream_host_function(stream, do_nothing, NULL, NULL, &event));
    check(aqlite_event_on_complete(event, called_back, NULL));
    check(aqlite_stream_finish(stream, FOREVER));
}

static volatile size_t sink;

NOINLINE static void leaf(void)
{
    sink = getpid();
    for (size_t round = 0; round < 20000000; round++)
        sink = round;
}

NOINLINE static void middle(void) { leaf(), sink++; }
static void shallow(aqlite_workgroup_t *group, void *data) { (void)group, (void)data, middle(), sink++; }

/* More stack than a sample takes. */
static void large_frame(aqlite_workgroup_t *group, void *data)
{
    volatile char bytes[48 << 10];
    (void)group, (void)data, bytes[sink % 8] = 1, middle(), sink = bytes[0];
}

/* A stack of its own, whose top is at an unreadable page. */
static void switch_stacks(aqlite_workgroup_t *group, void *data)
{
    static _Alignas(64 << 10) char stack[2][64 << 10];
    ucontext_t back, there;
    (void)group, (void)data, mprotect(stack[1], sizeof stack[1], PROT_NONE), getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack[0], .ss_size = sizeof stack[0]}, there.uc_link = &back;
    makecontext(&there, middle, 0), swapcontext(&back, &there);
    mprotect(stack[1], sizeof stack[1], PROT_READ | PROT_WRITE);
}

static void stacks(void)
{
    hsa_queue_t *queue = new_queue();
    uint64_t kernels[] = {kernel("plain", shallow, NULL), kernel("deep", large_frame, NULL),
                          kernel("switched", switch_stacks, NULL)};
    for (int count = 0; count < 9; count++)
        wait_for(launch(queue, kernels[count % 3], new_signal()));
}

static hsa_status_t remote(const hsa_kernel_dispatch_packet_t *packet, const void *block, const void *window, void *data)
{
    (void)block, (void)window, (void)data;
    while (packet->kernel_object == 2)
        pause();
    return HSA_STATUS_SUCCESS;
}

/* Starts a server in a child process, prints the child's id, and waits for one of its kernels. */
static void use_link(const char *name)
{
    static const aqlite_link_kernel_t kernels[] = {{"quick", 0, remote}, {"endless", 0, remote}};
    aqlite_link_offer_t offer = {.size = sizeof offer, .name = "far <away>", .kernels = kernels, .kernel_count = 2};
    aqlite_link_listener_t listener;
    uint64_t object;
    check(aqlite_link_listen(&listener, "socket"));
    pid_t server = fork();
    if (server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL), prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        _exit(aqlite_link_serve(&listener, &offer, 1 << 16, FOREVER));
    }
    check(hsa_init());
    check(aqlite_link_connect("socket", FOREVER, &agent));
    check(aqlite_link_kernel(agent, name, &object, NULL));
    hsa_signal_t done = launch(new_queue(), object, new_signal());
    printf("%#lx %d", done.handle, server), report("");
    wait_for(done);
}

/* Prints the handles that a report will show. */
static void show(hsa_signal_t a, hsa_signal_t b) { printf("%#lx %#lx", a.handle, b.handle), report(""); }

static void user_event(hsa_signal_t a, hsa_signal_t b)
{
    aqlite_event_t event;
    aqlite_stream_t first = new_stream("up\nload"), second = new_stream("draw");
    aqlite_kernel_launch_t launch = {.size = sizeof launch, .dimensions = 1, .grid_size = {1}, .workgroup_size = {1},
                                     .kernel_object = kernel("scale", unnamed, NULL)};
    check(aqlite_stream_launch(first, &launch, &(aqlite_order_t){.user_event_count = 1, .user_events = &a}, &event));
    check(aqlite_stream_wait_signal(first, b, -1, HSA_SIGNAL_CONDITION_LT, 1, NULL, NULL));
    check(aqlite_stream_marker(first, &(aqlite_order_t){.signal_count = 1, .signals = &b}, NULL));
    check(aqlite_stream_host_function(second, do_nothing, NULL, &(aqlite_order_t){.event_count = 1, .events = &event}, NULL));
    show(a, b);
    check(aqlite_stream_finish(second, FOREVER));
}

/* A host function waits for a kernel, which waits for a barrier, which waits for a later command. */
static void cycle(hsa_signal_t a, hsa_signal_t b)
{
    hsa_signal_t c = new_signal();
    aqlite_stream_t stream = new_stream("host");
    barrier(new_queue(), b, c);
    launch(new_queue(), kernel("waiter", wait_in_kernel, &c), a);
    check(aqlite_stream_host_function(stream, wait_on_host, &a, NULL, NULL));
    check(aqlite_stream_write_signal(stream, b, 0, NULL, NULL));
    show(a, b);
    check(aqlite_stream_finish(stream, FOREVER));
}

/* Writes a packet and rings no doorbell. An agent that is awake runs it anyway, so this tries again. */
static void unrung(hsa_signal_t a, hsa_signal_t b)
{
    hsa_queue_t *queue = new_queue();
    hsa_kernel_dispatch_packet_t packet = dispatch_1d(kernel("forgotten", unnamed, NULL), 1, NULL);
    hsa_signal_t doorbell = queue->doorbell_signal;
    packet.completion_signal = a, show(a, b);
    for (;; hsa_signal_store_relaxed(a, 1)) {
        usleep(100000);
        queue->doorbell_signal = b, submit(queue, &packet), queue->doorbell_signal = doorbell;
        hsa_signal_wait_scacquire(a, HSA_SIGNAL_CONDITION_EQ, 0, FOREVER, HSA_WAIT_STATE_ACTIVE);
    }
}

/* The same on an intercept queue, and a wait for either of two signals. */
static void unrung_intercept(hsa_signal_t a, hsa_signal_t b)
{
    hsa_queue_t *queue;
    check(hsa_amd_queue_intercept_create(agent, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
    hsa_signal_t doorbell = queue->doorbell_signal, both[] = {a, b};
    hsa_signal_t unheard = new_signal();
    show(a, b);
    for (;;) {
        if (hsa_queue_load_read_index_relaxed(queue) == hsa_queue_load_write_index_relaxed(queue))
            queue->doorbell_signal = unheard, barrier(queue, none, none), queue->doorbell_signal = doorbell;
        hsa_amd_signal_wait_any(2, both, (hsa_signal_condition_t[2]){0}, (hsa_signal_value_t[2]){0}, 500000000,
                                HSA_WAIT_STATE_BLOCKED, NULL);
    }
}

static hsa_status_t allocate_once(hsa_amd_memory_pool_t pool, void *memory)
{
    check(hsa_amd_memory_pool_allocate(pool, 16 << 20, 0, memory));
    return HSA_STATUS_INFO_BREAK;
}

static void gpu_copies(void)
{
    char *memory;
    hsa_signal_t done = new_signal();
    check(hsa_iterate_agents(find_gpu, &agent));
    check(hsa_amd_agent_iterate_memory_pools(agent, allocate_once, &memory));
    check(hsa_amd_memory_async_copy(memory, agent, memory + (8 << 20), agent, 4096, 0, NULL, done));
    wait_for(done);
    aqlite_stream_t stream = new_stream("gpu");
    check(aqlite_stream_copy(stream, memory, memory + (8 << 20), 8 << 20, NULL, NULL));
    check(aqlite_stream_finish(stream, FOREVER));
}

int main(int argc, char **argv)
{
    const char *scene = argv[argc - 1];
    alarm(100), prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (!strcmp(scene, "link") || !strcmp(scene, "stuck-link"))
        return use_link(!strcmp(scene, "link") ? "quick" : "endless"), hsa_shut_down();
    check(hsa_init());
    check(aqlite_cpu_agent(&agent));
    if (!strcmp(scene, "overlap"))
        overlap();
    else if (!strcmp(scene, "named"))
        named();
    else if (!strcmp(scene, "stacks"))
        stacks();
    else if (!strcmp(scene, "gpu-copies"))
        gpu_copies();
    else if (!strcmp(scene, "user-event"))
        user_event(new_signal(), new_signal());
    else if (!strcmp(scene, "cycle"))
        cycle(new_signal(), new_signal());
    else if (!strcmp(scene, "unrung"))
        unrung(new_signal(), new_signal());
    else if (!strcmp(scene, "unrung-intercept"))
        unrung_intercept(new_signal(), new_signal());
    return hsa_shut_down();
}
