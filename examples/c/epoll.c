/* Runs the whole runtime from the program's own epoll loop, with no thread. Three times, a timer
 * starts a dispatch, and a handler reports its completion. */
#define _GNU_SOURCE
#include "common.h"
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

static void add_up(aqlite_workgroup_t *group, void *data)
{
    uint64_t *sum = group->arguments;
    (void)data;
    for (uint32_t i = group->start[0]; i < group->start[0] + group->size[0]; i++)
        __atomic_fetch_add(sum, i, __ATOMIC_RELAXED);
}

static int reports;

static bool report(hsa_signal_value_t value, void *sum)
{
    (void)value;
    printf("sum %d is %llu\n", ++reports, (unsigned long long)*(uint64_t *)sum);
    return false;
}

static void watch(int epoll, int descriptor)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = descriptor};
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &event))
        exit(1);
}

int main(void)
{
    static uint64_t sum;
    hsa_agent_t agent;
    hsa_queue_t *queue;
    hsa_signal_t done;
    uint64_t kernel, ticks;
    int runtime, epoll = epoll_create1(0), timer = timerfd_create(CLOCK_MONOTONIC, 0);
    struct itimerspec soon = {.it_value.tv_nsec = 20000000};

    check(aqlite_init(&(aqlite_config_t){.size = sizeof(aqlite_config_t), .poll_mode = true}));
    check(aqlite_poll_descriptor(&runtime));
    check(aqlite_cpu_agent(&agent));
    check(aqlite_kernel_register("add up", add_up, NULL, &kernel));
    check(hsa_queue_create(agent, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
    check(hsa_signal_create(0, 0, NULL, &done));
    watch(epoll, runtime);
    watch(epoll, timer);
    timerfd_settime(timer, 0, &soon, NULL);

    for (struct epoll_event event; reports < 3 && epoll_wait(epoll, &event, 1, -1) == 1;) {
        if (event.data.fd == runtime) {
            int before = reports;
            check(aqlite_poll(NULL));
            if (reports > before)
                timerfd_settime(timer, 0, &soon, NULL);
        } else if (read(timer, &ticks, sizeof ticks) > 0) {
            hsa_kernel_dispatch_packet_t packet = dispatch_1d(kernel, 1000, &sum);
            packet.completion_signal = done;
            hsa_signal_store_relaxed(done, 1);
            check(hsa_amd_signal_async_handler(done, HSA_SIGNAL_CONDITION_EQ, 0, report, &sum));
            submit(queue, &packet);
        }
    }
    check(hsa_shut_down());
}
