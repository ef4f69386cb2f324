/* Creating, changing and destroying queues. */
#include "model.h"

enum { PIN_RING, PIN_WRITE, PIN_READ, PIN_EOP, PIN_SAVE_AREA };
enum { SDMA_QUEUES_PER_ENGINE = 8, NOT_SUPPORTED = 524 /* The kernel's own ENOTSUPP. */ };

/* The mapping that starts in the page of `address` and is `bytes` long. As in the driver, the
 * length goes unchecked below one page. */
static struct range *whole_mapping(struct gpu *gpu, u64 address, u64 bytes)
{
    struct range *range = ranges_overlap(&gpu->space, address, address + 1);
    bool whole = range && range->start == (address & -PAGE) &&
                 (bytes < PAGE || range->end - range->start == (bytes & -PAGE));
    return whole ? range : NULL;
}

static void pin(struct queue *queue, u32 role, u64 address)
{
    struct range *old = whole_mapping(queue->gpu, queue->pinned[role], 0);
    struct range *new = whole_mapping(queue->gpu, address, 0);
    if (old)
        old->queue_users--;
    if (new)
        new->queue_users++;
    queue->pinned[role] = new ? address : 0;
}

static int check_schedule(u32 percentage, u32 priority, u32 *ring_bytes)
{
    if ((percentage & 0xFF) > 100 || priority > 15)
        return refuse(EINVAL, "percentage %u or priority %u is too high", percentage, priority);
    if (*ring_bytes & (*ring_bytes - 1))
        return refuse(EINVAL, "a ring of %u bytes is no power of two", *ring_bytes);
    if (*ring_bytes < 1024)
        *ring_bytes = 1024;
    return 0;
}

/* Sizes must be exact, which is the strictest rule that any release has had. */
static int check_compute_buffers(struct gpu *gpu, const struct create_queue *args)
{
    struct save_sizes sizes = save_sizes(gpu->chip);
    if (args->eop && (args->eop_bytes != PAGE || !whole_mapping(gpu, args->eop, PAGE)))
        return refuse(EINVAL, "the end-of-pipe buffer is not a whole mapping of one page");
    if (args->stack_bytes != sizes.stack)
        return refuse(EINVAL, "the control stack is %#x, not %#x", args->stack_bytes, sizes.stack);
    if (args->save_bytes != sizes.area)
        return refuse(EINVAL, "the save area is %#x, not %#x", args->save_bytes, sizes.area);
    if (!whole_mapping(gpu, args->save_area, sizes.total) &&
        !svm_covers_save_area(gpu, args->save_area, sizes.total))
        return refuse(EINVAL, "the save area is neither a whole mapping of %#" PRIx64
                              " bytes nor always-mapped SVM", sizes.total);
    return 0;
}

static int check_buffers(struct gpu *gpu, const struct create_queue *args)
{
    const struct range *pointers = whole_mapping(gpu, args->write_pointer, PAGE);
    if (!pointers || !whole_mapping(gpu, args->read_pointer, PAGE))
        return refuse(EINVAL, "the read and write pointers need mappings of exactly one page");
    if (!whole_mapping(gpu, args->ring, args->ring_bytes))
        return refuse(EINVAL, "the ring is not a whole mapping of %u bytes", args->ring_bytes);
    if (generation(gpu->chip) >= 11 &&
        (pointers->buffer->owner != gpu || !(pointers->buffer->flags & MEMORY_GTT)))
        return refuse(EINVAL, "the scheduler needs the write pointer in this GPU's GTT");
    return args->type == QUEUE_AQL ? check_compute_buffers(gpu, args) : 0;
}

/* Settles the engine of an SDMA queue. The driver deals queues out to the engines in turn. */
static int choose_engine(const struct gpu *gpu, struct create_queue *args)
{
    u32 plain = gpu->chip->sdma_engines, all = plain + gpu->chip->xgmi_engines;
    u32 first = args->type == QUEUE_SDMA ? 0 : plain, end = args->type == QUEUE_SDMA ? plain : all;
    if (args->type == QUEUE_SDMA_BY_ENGINE) {
        if (args->sdma_engine >= all)
            return refuse(EINVAL, "there is no SDMA engine %u", args->sdma_engine);
        first = args->sdma_engine;
        end = first + 1;
    }
    u32 fewest = SDMA_QUEUES_PER_ENGINE;
    for (u32 engine = first; engine < end && !machine.no_sdma; engine++) {
        const struct queue *other;
        u32 users = 0;
        TAILQ_FOREACH(other, &model.queues, link)
            users += other->gpu == gpu && !is_aql(other) && other->args.sdma_engine == engine;
        if (users < fewest) {
            args->sdma_engine = engine;
            fewest = users;
        }
    }
    return fewest < SDMA_QUEUES_PER_ENGINE ? 0 : ENOMEM;
}

static u32 flags_at(struct gpu *gpu, u64 address)
{
    const struct range *range = whole_mapping(gpu, address, 0);
    return range ? range->buffer->flags : 0;
}

static void record_creation(struct gpu *gpu, const struct create_queue *args)
{
    u32 header[10] = {0};
    struct queue_record shared = {0};
    if (args->type == QUEUE_AQL) {
        peek(gpu, args->save_area, header, sizeof header);
        peek(gpu, args->read_pointer - offsetof(struct queue_record, read_index), &shared,
             sizeof shared);
    }
    record("create_queue queue=%u gpu=%u type=%u ring=%#" PRIx64 " ring_bytes=%u ring_flags=%#x "
           "percentage=%u priority=%u write_offset=%" PRIu64 " read_offset=%" PRIu64
           " pointer_flags=%#x eop_bytes=%" PRIu64 " eop_flags=%#x save_bytes=%u stack_bytes=%u "
           "save_flags=%#x debug_offset=%u debug_bytes=%u error_payload=%d error_event=%d "
           "last_cu=%u last_wave=%u lds_aperture=%#x scratch_aperture=%#x properties=%#x "
           "engine=%u",
           args->queue_id, gpu->index, args->type, args->ring, args->ring_bytes,
           flags_at(gpu, args->ring), args->percentage, args->priority, args->write_pointer % PAGE,
           args->read_pointer % PAGE, flags_at(gpu, args->write_pointer),
           args->eop ? args->eop_bytes : 0, flags_at(gpu, args->eop), args->save_bytes,
           args->stack_bytes, flags_at(gpu, args->save_area), header[4], header[5],
           join(&header[6]) != 0, header[8] != 0, shared.last_cu, shared.last_wave,
           shared.lds_aperture, shared.scratch_aperture, shared.properties, args->sdma_engine);
}

int create_queue(struct create_queue *args)
{
    struct gpu *gpu = find_gpu(args->gpu_id);
    int error = check_schedule(args->percentage, args->priority, &args->ring_bytes);
    if (error)
        return error;
    if (args->type == QUEUE_PM4 || args->type > (machine.minor >= 17 ? 4u : 3u))
        return refuse(NOT_SUPPORTED, "queue type %u is not on offer", args->type);
    if (!gpu)
        return refuse(EINVAL, "no GPU has id %u", args->gpu_id);
    if (!gpu->render_file)
        return refuse(ESRCH, "ACQUIRE_VM must come first");
    struct create_queue settled = *args;
    if ((error = check_buffers(gpu, args)) ||
        (args->type != QUEUE_AQL && (error = choose_engine(gpu, &settled))))
        return error;
    u32 id = 0;
    while (id < MAX_QUEUES && model.queue_by_id[id])
        id++;
    if (id == MAX_QUEUES)
        return ENOMEM;

    /* Doorbells are scattered over both pages, unrelated to queue ids. */
    struct queue *queue = model.queue_by_id[id] = allocate(sizeof *queue);
    args->queue_id = settled.queue_id = id;
    *queue = (struct queue){.gpu = gpu, .args = settled, .doorbell_id = (id * 521 + 40) % 1024};
    give_backing(&gpu->doorbells, DOORBELL_BYTES);
    queue->doorbell = (u64 *)view_of(&gpu->doorbells) + queue->doorbell_id;
    *queue->doorbell = DOORBELL_SILENT;
    args->doorbell_offset = KFD_OFFSET(OFFSET_DOORBELLS, gpu->id) | queue->doorbell_id * 8;
    pin(queue, PIN_RING, args->ring);
    pin(queue, PIN_WRITE, args->write_pointer);
    pin(queue, PIN_READ, args->read_pointer);
    if (is_aql(queue)) {
        pin(queue, PIN_EOP, args->eop);
        pin(queue, PIN_SAVE_AREA, args->save_area);
    }
    TAILQ_INSERT_TAIL(&model.queues, queue, link);
    if (logging())
        record_creation(gpu, &settled);
    wake_engine();
    return 0;
}

static struct queue *find_queue(u32 id)
{
    return id < MAX_QUEUES ? model.queue_by_id[id] : NULL;
}

int destroy_queue(struct destroy_queue *args)
{
    await_kernel();
    struct queue *queue = find_queue(args->queue_id);
    if (!queue)
        return refuse(EINVAL, "no queue has id %u", args->queue_id);
    for (u32 role = 0; role < LENGTH(queue->pinned); role++)
        pin(queue, role, 0);
    end_waves(queue);
    TAILQ_REMOVE(&model.queues, queue, link);
    model.queue_by_id[args->queue_id] = NULL;
    free(queue);
    record("destroy_queue queue=%u", args->queue_id);
    return 0;
}

int update_queue(struct update_queue *args)
{
    await_kernel();
    struct queue *queue = find_queue(args->queue_id);
    int error = check_schedule(args->percentage, args->priority, &args->ring_bytes);
    if (error)
        return error;
    if (!queue)
        return refuse(EFAULT, "no queue has id %u", args->queue_id);
    if (args->ring && !whole_mapping(queue->gpu, args->ring, args->ring_bytes))
        return refuse(EFAULT, "the ring is not a whole mapping of %u bytes", args->ring_bytes);
    if (args->ring)
        pin(queue, PIN_RING, args->ring);
    queue->args.ring = args->ring;
    queue->args.ring_bytes = args->ring_bytes;
    queue->args.percentage = args->percentage;
    queue->started &= args->percentage != 0;
    record("update_queue queue=%u percentage=%u priority=%u", args->queue_id, args->percentage,
           args->priority);
    return 0;
}

int set_cu_mask(struct set_cu_mask *args)
{
    const struct queue *queue = find_queue(args->queue_id);
    const u32 *mask = (const u32 *)args->mask;
    u32 words = smaller(args->bits, 1024) / 32, enabled = 0;
    if (!args->bits || args->bits % 32)
        return refuse(EINVAL, "%u bits are no multiple of 32", args->bits);
    if (!cpu_mapped(args->mask, words * sizeof *mask) || !queue)
        return refuse(EFAULT, "the mask or the queue does not exist");
    for (u32 word = 0; word < words; word++) {
        if (generation(queue->gpu->chip) >= 10 && (mask[word] ^ mask[word] >> 1) & 0x55555555)
            return refuse(EINVAL, "compute units are enabled in pairs");
        enabled += __builtin_popcount(mask[word]);
    }
    if (!enabled)
        violation("queue %u was left with no compute unit", args->queue_id);
    record("cu_mask queue=%u bits=%u enabled=%u first_word=%#x", args->queue_id, args->bits,
           enabled, mask[0]);
    return 0;
}

int alloc_queue_gws(struct alloc_queue_gws *args)
{
    struct queue *queue = find_queue(args->queue_id), *other;
    if (!queue)
        return refuse(EINVAL, "no queue has id %u", args->queue_id);
    TAILQ_FOREACH(other, &model.queues, link)
        if (args->count && other->gpu == queue->gpu && other->has_gws)
            return refuse(EBUSY, "queue %u holds the wave barrier", other->args.queue_id);
    if (!args->count && !queue->has_gws)
        return refuse(EINVAL, "queue %u does not hold the wave barrier", args->queue_id);
    queue->has_gws = args->count;
    args->first = 0;
    record("gws queue=%u count=%u", args->queue_id, args->count);
    return 0;
}
