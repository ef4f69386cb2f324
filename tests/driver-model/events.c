/* Events, their page of mailboxes, and waiting for them. */
#include "model.h"

#include <linux/futex.h>

#define MAILBOX_IDLE UINT64_MAX
#define PAGE_BYTES (SIGNAL_EVENTS * sizeof(u64))

/* One entry of a wait. It is on its event's list from when it has to wait until the wait ends. */
struct watch {
    LIST_ENTRY(watch) link;
    struct event *event; /* Null once that is destroyed. */
    u32 *wakeups;
    bool listed, fired, aged;
};

static struct event *find_event(u32 id)
{
    bool other = id - FIRST_OTHER_EVENT < OTHER_EVENTS;
    if (!other && id >= SIGNAL_EVENTS)
        return NULL;
    struct event *event = &model.events[other ? id - FIRST_OTHER_EVENT + SIGNAL_EVENTS : id];
    return event->live ? event : NULL;
}

static void install_page(struct buffer *page)
{
    model.event_page = page;
    memset(view_of(page), 0xFF, PAGE_BYTES);
}

int create_event(struct create_event *args)
{
    bool has_mailbox = args->type == EVENT_SIGNAL || args->type == EVENT_DEBUG;
    if (args->page) {
        struct buffer *page = find_buffer(args->page);
        if (model.event_page)
            return refuse(EINVAL, "the process has an event page already");
        if (!page || !(page->flags & MEMORY_GTT) || page->bytes < PAGE_BYTES)
            return refuse(EINVAL, "the event page is the handle of 32768 bytes of GTT");
        install_page(page);
    }
    if (has_mailbox && !model.event_page) {
        give_backing(&model.own_event_page, PAGE_BYTES);
        install_page(&model.own_event_page);
    }
    u32 id = has_mailbox ? 1 : FIRST_OTHER_EVENT;
    u32 end = has_mailbox ? SIGNAL_EVENTS : FIRST_OTHER_EVENT + OTHER_EVENTS;
    while (id < end && find_event(id))
        id++;
    if (id == end)
        return ENOSPC;
    model.events[has_mailbox ? id : id - FIRST_OTHER_EVENT + SIGNAL_EVENTS] =
        (struct event){.live = true, .auto_reset = args->auto_reset, .type = args->type, .age = 1};
    args->event_id = args->trigger = id;
    args->page = has_mailbox ? KFD_OFFSET(OFFSET_EVENTS, 0) : 0;
    if (has_mailbox) {
        args->slot = id;
        ((u64 *)view_of(model.event_page))[id] = MAILBOX_IDLE;
    }
    return 0;
}

static void wake(struct watch *watch)
{
    ++*watch->wakeups;
    syscall(SYS_futex, watch->wakeups, FUTEX_WAKE_PRIVATE, 1);
}

static void fire(struct event *event)
{
    struct watch *watch;
    event->signalled = !event->auto_reset || LIST_EMPTY(&event->watches);
    event->age++;
    LIST_FOREACH(watch, &event->watches, link) {
        if (!watch->fired)
            wake(watch);
        watch->fired = true;
    }
}

int destroy_event(struct destroy_event *args)
{
    struct event *event = find_event(args->event_id);
    if (!event)
        return refuse(EINVAL, "no event has id %u", args->event_id);
    for (struct watch *watch; (watch = LIST_FIRST(&event->watches));) {
        LIST_REMOVE(watch, link);
        watch->listed = false;
        watch->event = NULL;
        wake(watch);
    }
    event->live = false;
    return 0;
}

int set_event(struct set_event *args)
{
    struct event *event = find_event(args->event_id);
    if (!event || event->type != EVENT_SIGNAL)
        return refuse(EINVAL, "no signal event has id %u", args->event_id);
    fire(event);
    return 0;
}

int reset_event(struct reset_event *args)
{
    struct event *event = find_event(args->event_id);
    if (!event || event->type != EVENT_SIGNAL)
        return refuse(EINVAL, "no signal event has id %u", args->event_id);
    event->signalled = false;
    return 0;
}

static bool acknowledge(u32 id)
{
    u64 *mailboxes = (u64 *)view_of(model.event_page);
    if (id >= SIGNAL_EVENTS || !find_event(id) || mailboxes[id] == MAILBOX_IDLE)
        return false;
    mailboxes[id] = MAILBOX_IDLE;
    fire(find_event(id));
    return true;
}

/* The id is only a hint: what fires an event is its mailbox having been written. */
void interrupt(u32 event_id)
{
    model.counts[COUNT_interrupts]++;
    if (model.event_page && !acknowledge(event_id))
        for (u32 id = 1; id < SIGNAL_EVENTS; id++)
            acknowledge(id);
}

/* Takes the GPU's queues off the hardware for good and tells every event of that type. */
void stop_gpu(struct gpu *gpu, u32 event_type, union event_data data)
{
    gpu->stopped = true;
    for (struct event *event = model.events + SIGNAL_EVENTS;
         event < model.events + LENGTH(model.events); event++)
        if (event->live && event->type == event_type) {
            event->data = data;
            fire(event);
        }
}

void driver_model_reset_after_ecc(u32 index)
{
    lock();
    struct gpu *gpu = gpu_at(index);
    record("reset gpu=%u", index);
    union event_data reset = {.reset = {.cause = RESET_CAUSE_ECC, .memory_lost = 1, .gpu_id = gpu->id}};
    union event_data fault = {.fault = {.imprecise = 1, .gpu_id = gpu->id, .type = FAULT_SRAM_ECC}};
    stop_gpu(gpu, EVENT_RESET, reset);
    stop_gpu(gpu, EVENT_FAULT, fault);
    unlock();
}

void driver_model_reset(u32 index)
{
    lock();
    struct gpu *gpu = gpu_at(index);
    record("reset gpu=%u", index);
    stop_gpu(gpu, EVENT_RESET, (union event_data){.reset = {.memory_lost = 1, .gpu_id = gpu->id}});
    unlock();
}

static void begin_watch(struct watch *watch, struct event *event, u64 known_age, u32 *wakeups)
{
    *watch = (struct watch){.event = event, .wakeups = wakeups};
    watch->aged = machine.minor >= 14 && event->type == EVENT_SIGNAL && known_age;
    watch->fired = event->signalled || (watch->aged && known_age != event->age);
    event->signalled &= !event->auto_reset;
    if ((watch->listed = !watch->fired))
        LIST_INSERT_HEAD(&event->watches, watch, link);
}

static u32 outcome(const struct wait_events *args, const struct watch *watches)
{
    u32 fired = 0;
    for (u32 i = 0; i < args->count; i++) {
        if (!watches[i].event)
            return WAIT_FAILED;
        fired += watches[i].fired;
    }
    return fired == args->count || (fired && !args->all) ? WAIT_COMPLETE : WAIT_TIMEOUT;
}

/* Drops the lock while asleep. An interrupted wait leaves the time remaining in the arguments. */
static int sleep_on(struct wait_events *args, const struct watch *watches, u32 *wakeups)
{
    bool endless = args->timeout_ms == UINT32_MAX;
    u64 end = read_clock(CLOCK_MONOTONIC) + args->timeout_ms * (u64)1000000;
    struct timespec deadline = {end / NS_PER_S, end % NS_PER_S};
    int error = args->timeout_ms ? 0 : ETIMEDOUT;
    while ((args->result = outcome(args, watches)) == WAIT_TIMEOUT && error != ETIMEDOUT) {
        if (error == EINTR) {
            if (!endless)
                args->timeout_ms = (end - smaller(end, read_clock(CLOCK_MONOTONIC))) / 1000000;
            return EINTR;
        }
        u32 seen = *wakeups;
        unlock();
        error = syscall(SYS_futex, wakeups, FUTEX_WAIT_BITSET_PRIVATE, seen,
                        endless ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY) ? errno : 0;
        lock();
    }
    return args->result == WAIT_FAILED ? EIO : 0;
}

static void report_fired(const struct watch *watch, struct wait_entry *entry)
{
    if (watch->aged)
        entry->data.age = watch->event->age;
    else if (watch->event->type == EVENT_FAULT)
        entry->data.fault = watch->event->data.fault;
    else if (watch->event->type == EVENT_RESET)
        entry->data.reset = watch->event->data.reset;
}

int wait_events(struct wait_events *args)
{
    struct wait_entry *entries = (void *)args->array;
    if (args->count && !entries)
        return refuse(EFAULT, "the array is null");
    struct watch *watches = allocate((args->count + (size_t)1) * sizeof *watches);
    u32 wakeups = 0;
    int error = 0;
    for (u32 i = 0; i < args->count && !error; i++) {
        struct event *event = find_event(entries[i].event_id);
        if (event)
            begin_watch(&watches[i], event, entries[i].data.age, &wakeups);
        else
            error = refuse(EINVAL, "no event has id %u", entries[i].event_id);
    }
    if (error || (error = sleep_on(args, watches, &wakeups)))
        args->result = WAIT_FAILED;
    for (u32 i = 0; i < args->count; i++) {
        if (watches[i].listed)
            LIST_REMOVE(&watches[i], link);
        if (watches[i].fired && args->result == WAIT_COMPLETE)
            report_fired(&watches[i], &entries[i]);
    }
    free(watches);
    return error;
}
