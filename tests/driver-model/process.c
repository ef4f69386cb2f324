/* The driver's record of the process, the way into its ioctls, and those that set that record. */
#include "model.h"

#include <sys/ioctl.h>

struct model model;

/* Passing the turnstile first keeps the engine, which locks in a loop, from starving callers. */
static pthread_mutex_t turnstile = PTHREAD_MUTEX_INITIALIZER, mutex = PTHREAD_MUTEX_INITIALIZER;

static void reset_process(void)
{
    model.backing = -1;
    model.xnack = machine.xnack;
    TAILQ_INIT(&model.queues);
    for (u32 index = 0; index < machine.gpu_count; index++)
        model.gpus[index] =
            (struct gpu){.chip = machine.chips[index], .index = index, .id = gpu_id_at(index)};
}

/* A child is a new process to the driver, and the descriptors it inherits are useless to it. */
static void enter_child(void)
{
    turnstile = mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (model.backing >= 0)
        close(model.backing);
    memset(&model, 0, sizeof model);
    reset_process();
    inherit_files();
}

static void set_up(void)
{
    read_machine();
    open_log();
    reset_process();
    pthread_atfork(NULL, NULL, enter_child);
}

void lock(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    pthread_mutex_lock(&turnstile);
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&turnstile);
}

void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

struct gpu *find_gpu(u32 id)
{
    for (u32 index = 0; index < machine.gpu_count; index++)
        if (model.gpus[index].id == id)
            return &model.gpus[index];
    return NULL;
}

struct gpu *gpu_at(u32 index)
{
    if (index >= machine.gpu_count)
        die("there is no GPU %u", index);
    return &model.gpus[index];
}

/* Each GPU's counter has an origin of its own, so unconverted times stand out. */
u64 gpu_ticks(const struct gpu *gpu)
{
    unsigned __int128 ns = read_clock(CLOCK_MONOTONIC_RAW);
    return ns * gpu->chip->counter_khz / 1000000 + ((u64)(gpu->index + 1) << 40);
}

int get_version(struct get_version *args)
{
    *args = (struct get_version){1, machine.minor};
    return 0;
}

int get_clock_counters(struct get_clock_counters *args)
{
    const struct gpu *gpu = find_gpu(args->gpu_id);
    args->gpu = gpu ? gpu_ticks(gpu) : 0;
    args->cpu = read_clock(CLOCK_MONOTONIC_RAW);
    args->system = read_clock(CLOCK_BOOTTIME);
    args->frequency = NS_PER_S;
    return 0;
}

int get_apertures(struct get_apertures *args)
{
    struct apertures *entries = (void *)args->array;
    u32 count = smaller(args->count, machine.gpu_count);
    if (count && !cpu_mapped(args->array, count * sizeof *entries))
        return refuse(EFAULT, "the array is not mapped");
    for (u32 index = 0; index < count; index++)
        entries[index] = (struct apertures){
            .lds = {1ull << 48, 1ull << 48 | UINT32_MAX},
            .scratch = {2ull << 48, 2ull << 48 | UINT32_MAX},
            .gpuvm = {1 << 16, address_limit() - 1},
            .gpu_id = gpu_id_at(index),
        };
    args->count = args->count ? count : machine.gpu_count;
    return 0;
}

int acquire_vm(struct acquire_vm *args)
{
    struct gpu *gpu = find_gpu(args->gpu_id);
    const struct file *file = find_file(args->render_fd);
    if (!gpu || !file || file->gpu != (int)gpu->index || file->inherited)
        return refuse(EINVAL, "that is not this process's render node of GPU %u", args->gpu_id);
    if (gpu->render_file && gpu->render_file != file->inode)
        return refuse(EBUSY, "the address space was acquired through another open file");
    gpu->render_file = file->inode;
    return 0;
}

static int check_acquired(u32 gpu_id, int error)
{
    const struct gpu *gpu = find_gpu(gpu_id);
    if (!gpu)
        return refuse(EINVAL, "no GPU has id %u", gpu_id);
    return gpu->render_file ? 0 : refuse(error, "ACQUIRE_VM must come first");
}

int set_memory_policy(struct set_memory_policy *args)
{
    if (args->policy > 1 || args->alternate_policy > 1)
        return refuse(EINVAL, "a policy is 0 or 1");
    int error = check_acquired(args->gpu_id, ESRCH);
    if (error)
        return error;
    find_gpu(args->gpu_id)->has_memory_policy = true;
    return 0;
}

int set_scratch_backing(struct set_scratch_backing *args)
{
    return check_acquired(args->gpu_id, ENODEV);
}

int set_trap_handler(struct set_trap_handler *args)
{
    int error = check_acquired(args->gpu_id, ESRCH);
    if (error)
        return error;
    struct gpu *gpu = find_gpu(args->gpu_id);
    if (args->code && (args->code % 4 || !can_reach(gpu, args->code, 4, EXECUTE)))
        violation("the trap handler at %#" PRIx64 " is not executable on its GPU", args->code);
    gpu->trap_code = args->code;
    gpu->trap_data = args->data;
    record("trap_handler gpu=%u code=%#" PRIx64 " data=%#" PRIx64, gpu->index, args->code,
           args->data);
    return 0;
}

int set_xnack_mode(struct set_xnack_mode *args)
{
    if (machine.no_svm)
        return EPERM;
    if (args->mode < 0) {
        args->mode = model.xnack;
        return 0;
    }
    if (!TAILQ_EMPTY(&model.queues))
        return refuse(EBUSY, "a queue exists");
    for (u32 index = 0; args->mode && index < machine.gpu_count; index++)
        if (!has_xnack(machine.chips[index]))
            return EPERM;
    model.xnack = args->mode;
    return 0;
}

int runtime_enable(struct runtime_enable *args)
{
    bool enable = args->mode & 1;
    if (enable && model.runtime_enabled)
        return refuse(EBUSY, "the runtime is enabled already");
    if (enable && !TAILQ_EMPTY(&model.queues))
        return refuse(EEXIST, "a queue exists");
    model.runtime_enabled = enable;
    return 0;
}

/* Linux frees a queue and its id even when it could not be preempted, or the GPU is in reset. */
static int fail_ioctl(enum counter call, void *args, int error)
{
    if (call == COUNT_DESTROY_QUEUE && (error == ETIME || error == EIO))
        destroy_queue(args);
    return error;
}

/* As in Linux, the number alone picks the call and the caller's size says how much is copied. */
int kfd_ioctl(unsigned long request, void *argument)
{
    size_t bytes = _IOC_SIZE(request);
    u64 copy[(bytes + sizeof(struct create_queue)) / sizeof(u64) + 1];
    u32 direction;
    int error;
    memset(copy, 0, sizeof copy);
    if (!argument)
        return EFAULT;
    memcpy(copy, argument, bytes);
    switch (_IOC_NR(request)) {
#define X(name, number, kind, handler, first_minor)                                  \
    case number:                                                                     \
        direction = _IOC_DIR(kind('K', number, struct handler));                     \
        if ((error = begin_call(COUNT_##name)))                                      \
            return end_call(fail_ioctl(COUNT_##name, copy, error));                  \
        if ((int)machine.minor < first_minor)                                        \
            return end_call(ENOTTY);                                                 \
        if (COUNT_##name == COUNT_SVM &&                                             \
            bytes < sizeof(struct svm) + ((struct svm *)copy)->count * sizeof(u64))  \
            return refuse(EINVAL, "the request's size leaves out its attributes");   \
        error = end_call(handler((void *)copy));                                     \
        break;
        KFD_IOCTLS(X)
#undef X
    default:
        model.counts[COUNT_calls]++;
        model.counts[COUNT_ioctls]++;
        record("unmodelled request=%#lx", request);
        return ENOTTY;
    }
    if (direction & _IOC_READ)
        memcpy(argument, copy, bytes);
    return error;
}
