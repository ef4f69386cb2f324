/* The one thread that plays every GPU. A store to a doorbell wakes nobody, so it polls: at once
 * after work, then with naps that grow with the quiet. */
#include "model.h"

#include <signal.h>
#include <sys/prctl.h>

enum { STEPS_PER_TURN = 64, SPIN_NS = 30000, SHORTEST_NAP_NS = 20000, LONGEST_NAP_NS = 2000000 };

static u64 last_activity;

bool take_doorbell(struct queue *queue, u64 *value)
{
    if (__atomic_load_n(queue->doorbell, __ATOMIC_RELAXED) == DOORBELL_SILENT)
        return false;
    *value = __atomic_exchange_n(queue->doorbell, DOORBELL_SILENT, __ATOMIC_SEQ_CST);
    return true;
}

static bool step(struct queue *queue, u64 now)
{
    if (model.paused || queue->gpu->stopped || queue->stall == HALTED || !queue->args.ring ||
        !(queue->args.percentage & 0xFF))
        return false;
    return is_aql(queue) ? step_aql(queue, now) : step_sdma(queue);
}

/* Gives every queue a turn. Returns how long to sleep afterwards. */
static u64 take_turn(void)
{
    u64 now = read_clock(CLOCK_MONOTONIC), due = UINT64_MAX;
    bool advanced = false;
    struct queue *queue;
    for (u32 index = 0; index < machine.gpu_count && !model.paused; index++)
        if (step_sampling(gpu_at(index), now))
            due = now + SHORTEST_NAP_NS;
    TAILQ_FOREACH(queue, &model.queues, link) {
        for (u32 steps = 0; steps < STEPS_PER_TURN && step(queue, now); steps++)
            advanced = true;
        for (u32 i = 0; i < queue->running_count; i++)
            if (queue->running[i].due > now)
                due = smaller(due, queue->running[i].due);
    }
    if (advanced)
        last_activity = now = read_clock(CLOCK_MONOTONIC);
    u64 quiet = now - last_activity;
    if (quiet < SPIN_NS || due <= now)
        return 0;
    return smaller(due - now, smaller(SHORTEST_NAP_NS + quiet / 8, LONGEST_NAP_NS));
}

static void *run_engine(void *unused)
{
    prctl(PR_SET_NAME, "driver-model");
    prctl(PR_SET_TIMERSLACK, 1000);
    for (;;) {
        lock();
        struct timespec nap = {.tv_nsec = take_turn()};
        unlock();
        if (nap.tv_nsec)
            nanosleep(&nap, NULL);
    }
    return unused;
}

void wake_engine(void)
{
    sigset_t all, previous;
    pthread_t thread;
    last_activity = read_clock(CLOCK_MONOTONIC);
    if (model.engine_started)
        return;
    model.engine_started = true;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    if (pthread_create(&thread, NULL, run_engine, NULL) != 0)
        die("cannot start the engine");
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_detach(thread);
}

/* The engine drops the lock while a stand-in kernel runs, and its queue must outlast that. */
void await_kernel(void)
{
    while (model.in_kernel) {
        unlock();
        nanosleep(&(struct timespec){.tv_nsec = SHORTEST_NAP_NS}, NULL);
        lock();
    }
}

void driver_model_pause(bool paused)
{
    lock();
    model.paused = paused;
    unlock();
}

void driver_model_queue_error(u32 code)
{
    lock();
    model.injected_error = code;
    unlock();
}

void driver_model_set_kernel(driver_model_kernel *kernel, void *context)
{
    lock();
    await_kernel();
    model.kernel = kernel;
    model.kernel_context = context;
    unlock();
}
