/* Counters, injected failures, the log and complaints. */
#include "model.h"

#include <fcntl.h>
#include <stdarg.h>

static const char *const names[] = {
#define X(name, ...) #name,
    CALLS(X) KFD_IOCTLS(X) DRM_IOCTLS(X) COUNTERS(X)
#undef X
};

static int log_fd = -1;
static __thread enum counter current_call;
static __thread u64 thread_calls;

#define FORMAT(text, format)                             \
    va_list values;                                      \
    va_start(values, format);                            \
    vsnprintf(text, sizeof text, format, values);        \
    va_end(values)

void die(const char *format, ...)
{
    char text[512];
    FORMAT(text, format);
    dprintf(STDERR_FILENO, "driver model: %s\n", text);
    abort();
}

void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        die("out of memory");
    return memory;
}

void open_log(void)
{
    const char *path = getenv("DRIVER_MODEL_LOG");
    int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC;
    if (path && (log_fd = syscall(SYS_openat, AT_FDCWD, path, flags, 0666)) < 0)
        die("cannot open %s: %m", path);
}

bool logging(void)
{
    return log_fd >= 0 || machine.trace;
}

void record(const char *format, ...)
{
    static char line[3 * PAGE];
    if (!logging())
        return;
    FORMAT(line, format);
    if (machine.trace)
        dprintf(STDERR_FILENO, "driver model: %s\n", line);
    size_t length = strlen(line);
    line[length++] = '\n';
    if (log_fd >= 0 && write(log_fd, line, length) < 0)
        die("cannot write the log: %m");
}

int begin_call(enum counter call)
{
    current_call = call;
    thread_calls++;
    model.counts[call]++;
    model.counts[COUNT_calls]++;
    model.counts[COUNT_ioctls] += call >= COUNT_AMDGPU_INFO;
    bool timed = call == COUNT_WAIT_EVENTS || call == COUNT_SET_EVENT;
    bool chosen = model.failure.call == COUNT_calls ? !timed : model.failure.call == call;
    if (!chosen || !model.failure.countdown ||
        (model.failure.countdown != DRIVER_MODEL_ALWAYS && --model.failure.countdown))
        return 0;
    model.counts[COUNT_failed]++;
    record("failed call=%s errno=%d", names[call], model.failure.error);
    return model.failure.error;
}

int end_call(int error)
{
    if (machine.trace)
        dprintf(STDERR_FILENO, "driver model: %s: %s\n", names[current_call], strerror(error));
    return error;
}

int refuse(int error, const char *format, ...)
{
    char why[256];
    FORMAT(why, format);
    model.counts[COUNT_refused]++;
    record("refused call=%s errno=%d : %s", names[current_call], error, why);
    dprintf(STDERR_FILENO, "driver model: %s refused: %s\n", names[current_call], why);
    return error;
}

void violation(const char *format, ...)
{
    char why[256];
    FORMAT(why, format);
    model.counts[COUNT_violations]++;
    record("violation : %s", why);
    dprintf(STDERR_FILENO, "driver model: violation: %s\n", why);
}

static enum counter counter_named(const char *name)
{
    for (enum counter counter = 0; counter < COUNTER_COUNT; counter++)
        if (strcmp(name, names[counter]) == 0)
            return counter;
    die("%s is no call or counter", name);
}

static u64 total_bytes(struct ranges *set)
{
    u64 bytes = 0;
    EACH_RANGE(range, set, 0, UINT64_MAX)
        bytes += range->end - range->start;
    return bytes;
}

/* The event page lasts as long as the process, so it is left out of the buffers held. */
static u64 count(const char *name)
{
    u64 sum = 0;
    if (strcmp(name, "thread_calls") == 0) {
        sum = thread_calls;
    } else if (strcmp(name, "descriptors") == 0) {
        sum = count_descriptors();
    } else if (strcmp(name, "device_bytes") == 0) {
        sum = total_bytes(&model.device_mappings);
    } else if (strcmp(name, "anonymous_bytes") == 0) {
        sum = total_bytes(&model.anonymous_mappings);
    } else if (strcmp(name, "svm_bytes") == 0) {
        sum = total_bytes(&model.svm);
    } else if (strcmp(name, "vram_bytes") == 0) {
        for (u32 index = 0; index < machine.gpu_count; index++)
            sum += model.gpus[index].vram_used;
    } else if (strcmp(name, "buffers") == 0) {
        struct buffer *buffer;
        LIST_FOREACH(buffer, &model.buffers, link)
            sum += buffer != model.event_page;
    } else if (strcmp(name, "queues") == 0) {
        for (u32 id = 0; id < MAX_QUEUES; id++)
            sum += model.queue_by_id[id] != NULL;
    } else if (strcmp(name, "events") == 0) {
        for (u32 slot = 0; slot < LENGTH(model.events); slot++)
            sum += model.events[slot].live;
    } else {
        sum = model.counts[counter_named(name)];
    }
    return sum;
}

u64 driver_model_count(const char *name)
{
    lock();
    u64 value = count(name);
    unlock();
    return value;
}

void driver_model_fail(const char *call, u64 nth, int error)
{
    lock();
    model.failure.call = call ? counter_named(call) : COUNT_calls;
    model.failure.countdown = nth;
    model.failure.error = error;
    unlock();
}

/* Lets a program that knows nothing of the model meet a failure. */
__attribute__((constructor)) static void fail_from_environment(void)
{
    const char *nth = getenv("DRIVER_MODEL_FAIL");
    if (nth)
        driver_model_fail(NULL, strtoull(nth, NULL, 10), ENOMEM);
}

__attribute__((destructor)) static void record_totals(void)
{
    lock();
    if (model.counts[COUNT_ioctls])
        record("exit calls=%" PRIu64 " ioctls=%" PRIu64 " descriptors=%" PRIu64 " buffers=%" PRIu64
               " queues=%" PRIu64 " events=%" PRIu64 " device_bytes=%" PRIu64,
               count("calls"), count("ioctls"), count("descriptors"), count("buffers"),
               count("queues"), count("events"), count("device_bytes"));
    unlock();
}
