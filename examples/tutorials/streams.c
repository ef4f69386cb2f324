/* The heart of a small compute runtime. docs/tutorials/c-runtime.md explains this program. */
#include <aqlite/aqlite.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 100000, BATCHES = 3 };

static void check(hsa_status_t status)
{
    if (status != HSA_STATUS_SUCCESS) {
        fprintf(stderr, "%s\n", aqlite_last_error());
        exit(1);
    }
}

struct scale_arguments {
    uint32_t *numbers;
    uint32_t factor;
};

static void scale(aqlite_workgroup_t *group, void *data)
{
    const struct scale_arguments *arguments = group->arguments;
    (void)data;
    for (uint32_t i = group->start[0]; i < group->start[0] + group->size[0]; i++)
        arguments->numbers[i] *= arguments->factor;
}

static void launch_scale(aqlite_stream_t stream, uint64_t kernel, struct scale_arguments arguments,
                         aqlite_event_t after)
{
    aqlite_parameter_t parameter = {&arguments, sizeof arguments, _Alignof(struct scale_arguments)};
    aqlite_kernel_launch_t launch = {
        .size = sizeof launch, .kernel_object = kernel,
        .dimensions = 1, .grid_size = {COUNT}, .workgroup_size = {1024},
        .parameters = &parameter, .parameter_count = 1};
    aqlite_order_t order = {.events = &after, .event_count = 1};
    check(aqlite_stream_launch(stream, &launch, &order, NULL));
}

static hsa_status_t print_sum(void *data)
{
    const uint32_t *numbers = data;
    unsigned long long sum = 0;
    for (int i = 0; i < COUNT; i++)
        sum += numbers[i];
    printf("sum %llu\n", sum);
    return HSA_STATUS_SUCCESS;
}

int main(void)
{
    static uint32_t input[COUNT], buffers[BATCHES][COUNT];
    hsa_agent_t agent;
    uint64_t kernel;
    aqlite_stream_t upload, compute;

    check(hsa_init());
    check(aqlite_cpu_agent(&agent));
    check(aqlite_kernel_register("scale", scale, NULL, &kernel));
    check(aqlite_stream_create(agent, NULL, &upload));
    check(aqlite_stream_create(agent, NULL, &compute));

    for (uint32_t batch = 0; batch < BATCHES; batch++) {
        aqlite_event_t written;
        for (int i = 0; i < COUNT; i++)
            input[i] = batch + 1;
        check(aqlite_stream_write(upload, buffers[batch], input, sizeof input, NULL, &written));
        launch_scale(compute, kernel, (struct scale_arguments){buffers[batch], 10}, written);
        check(aqlite_stream_host_function(compute, print_sum, buffers[batch], NULL, NULL));
    }

    check(aqlite_stream_finish(compute, UINT64_MAX));
    check(aqlite_stream_destroy(upload));
    check(aqlite_stream_destroy(compute));
    check(hsa_shut_down());
}
