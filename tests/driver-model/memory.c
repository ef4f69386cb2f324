/* Buffers and their mappings. Device memory is one sparse file in which no range is used twice. */
#include "model.h"

#include <fcntl.h>

#define VRAM_BLOCK ((u64)2 << 20)

void give_backing(struct buffer *buffer, u64 bytes)
{
    if (model.backing < 0) {
        model.backing = memfd_create("driver-model-memory", MFD_CLOEXEC);
        if (ftruncate(model.backing, BACKING_BYTES) != 0)
            die("cannot create device memory: %m");
        model.backing_used = (u64)1 << 32; /* An offset cut to 32 bits goes wrong. */
    }
    if (buffer->bytes)
        return;
    buffer->bytes = bytes;
    buffer->offset = model.backing_used + PAGE; /* After room for a dma-buf's label. */
    model.backing_used = buffer->offset + bytes;
}

u8 *view_of(struct buffer *buffer)
{
    if (buffer->flags & MEMORY_USERPTR)
        return (u8 *)buffer->offset;
    if (buffer->flags & MEMORY_DOORBELL)
        return view_of(&buffer->owner->doorbells);
    if (!buffer->view)
        buffer->view = (u8 *)syscall(SYS_mmap, NULL, buffer->bytes, PROT_READ | PROT_WRITE,
                                     MAP_SHARED, model.backing, buffer->offset);
    if (buffer->view == MAP_FAILED)
        die("cannot map device memory: %m");
    return buffer->view;
}

static int compare_handles(const void *one, const void *other)
{
    const struct buffer *a = one, *b = other;
    return (a->handle > b->handle) - (a->handle < b->handle);
}

u64 list_buffer(struct buffer *buffer)
{
    buffer->handle = (u64)buffer->owner->id << 32 | (u32)model.handles_made++;
    LIST_INSERT_HEAD(&model.buffers, buffer, link);
    if (!tsearch(buffer, &model.buffers_by_handle, compare_handles))
        die("out of memory");
    return buffer->handle;
}

struct buffer *find_buffer(u64 handle)
{
    struct buffer key = {.handle = handle};
    struct buffer **found = tfind(&key, &model.buffers_by_handle, compare_handles);
    return found ? *found : NULL;
}

bool cpu_mapped(u64 start, u64 bytes)
{
    return msync((void *)(start & -PAGE), bytes + start % PAGE, MS_ASYNC) == 0;
}

/* The driver faults pinned pages in for writing. */
static bool cpu_writable(u64 page)
{
    enum { POPULATE_WRITE = 23 };
    return madvise((void *)page, PAGE, POPULATE_WRITE) == 0 ||
           madvise(NULL, 0, POPULATE_WRITE) != 0; /* The kernel does not know that advice. */
}

static u64 vram_left(const struct gpu *gpu)
{
    return ((u64)gpu->chip->vram_gib << 30) - gpu->vram_used;
}

int available_memory(struct available_memory *args)
{
    const struct gpu *gpu = find_gpu(args->gpu_id);
    if (!gpu)
        return refuse(EINVAL, "no GPU has id %u", args->gpu_id);
    /* Linux counts each buffer in whole blocks of 2 MiB here. */
    u64 total = (u64)gpu->chip->vram_gib << 30;
    args->bytes = total - smaller(total, gpu->vram_blocks * VRAM_BLOCK);
    return 0;
}

static int check_kind(const struct gpu *gpu, const struct alloc_memory *args, u64 bytes)
{
    u64 host = args->offset;
    switch (args->flags & 0x1F) {
    case MEMORY_VRAM:
        if (args->flags & MEMORY_PUBLIC && machine.small_bar)
            return refuse(EINVAL, "public VRAM needs a large BAR");
        return bytes > vram_left(gpu) ? ENOMEM : 0;
    case MEMORY_GTT:
        return bytes > sysconf(_SC_PHYS_PAGES) / 2 * PAGE - model.gtt_used ? ENOMEM : 0;
    case MEMORY_USERPTR:
        if (!host || host % PAGE)
            return refuse(EINVAL, "user memory at %#" PRIx64 " does not start a page", host);
        if (!cpu_mapped(host, bytes) || ranges_overlap(&model.device_mappings, host, host + bytes))
            return refuse(EFAULT, "%#" PRIx64 " is not ordinary mapped memory", host);
        if (!cpu_writable(host) || !cpu_writable(host + bytes - PAGE))
            return refuse(EFAULT, "user memory at %#" PRIx64 " is read-only", host);
        if (ranges_overlap(&model.svm, host, host + bytes))
            return refuse(EADDRINUSE, "user memory at %#" PRIx64 " is an SVM range", host);
        return 0;
    case MEMORY_DOORBELL:
        return args->bytes == DOORBELL_BYTES ? 0 : refuse(EINVAL, "doorbells take 8192 bytes");
    case MEMORY_MMIO:
        return args->bytes == PAGE ? 0 : refuse(EINVAL, "the MMIO page takes 4096 bytes");
    default:
        return refuse(EINVAL, "flags %#x do not name one kind of memory", args->flags);
    }
}

static void account(const struct buffer *buffer, int sign)
{
    if (buffer->flags & MEMORY_GTT)
        model.gtt_used += sign * buffer->bytes;
    if (buffer->flags & MEMORY_VRAM) {
        buffer->owner->vram_used += sign * buffer->bytes;
        buffer->owner->vram_blocks += sign * (round_up(buffer->bytes, VRAM_BLOCK) / VRAM_BLOCK);
    }
}

int alloc_memory(struct alloc_memory *args)
{
    struct gpu *gpu = find_gpu(args->gpu_id);
    u64 bytes = round_up(args->bytes >> !!(args->flags & MEMORY_DOUBLE_MAPPED), PAGE);
    if (!bytes)
        return refuse(EINVAL, "the size is zero");
    if (args->address && ranges_overlap(&model.svm, args->address, args->address + bytes))
        return refuse(EADDRINUSE, "%#" PRIx64 " is an SVM range", args->address);
    if (!gpu)
        return refuse(EINVAL, "no GPU has id %u", args->gpu_id);
    if (!gpu->render_file)
        return refuse(ENODEV, "ACQUIRE_VM must come first");
    int error = check_kind(gpu, args, bytes);
    if (error)
        return error;

    struct buffer *buffer = allocate(sizeof *buffer);
    *buffer = (struct buffer){.owner = gpu, .address = args->address, .flags = args->flags};
    give_backing(buffer, bytes);
    args->handle = list_buffer(buffer);
    if (args->flags & MEMORY_USERPTR) {
        struct range pages = {.start = args->offset, .end = args->offset + bytes};
        buffer->offset = pages.start;
        ranges_remove(&model.once_pinned, pages.start, pages.end);
        ranges_insert(&model.once_pinned, pages);
    }
    args->offset = args->flags & MEMORY_MMIO ? KFD_OFFSET(OFFSET_MMIO, gpu->id) : buffer->offset;
    if (args->flags & MEMORY_DOORBELL)
        give_backing(&gpu->doorbells, DOORBELL_BYTES);
    account(buffer, 1);
    if (!machine.terse)
        record("alloc gpu=%u address=%#" PRIx64 " bytes=%" PRIu64 " flags=%#x", gpu->index,
               args->address, bytes, args->flags);
    return 0;
}

int free_memory(struct free_memory *args)
{
    struct buffer *buffer = find_buffer(args->handle);
    if (!buffer)
        return refuse(EINVAL, "no buffer has handle %#" PRIx64, args->handle);
    if (buffer == model.event_page)
        return refuse(EPERM, "the event page lasts as long as the process");
    if (buffer->mapped_on)
        return refuse(EBUSY, "%#" PRIx64 " is still mapped on a GPU", buffer->address);
    if (buffer->view)
        syscall(SYS_munmap, buffer->view, buffer->bytes);
    if (buffer->imported)
        close(buffer->file);
    else if (!(buffer->flags & MEMORY_USERPTR) && !buffer->exported)
        fallocate(model.backing, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, buffer->offset,
                  buffer->bytes);
    account(buffer, buffer->imported ? 0 : -1);
    LIST_REMOVE(buffer, link);
    tdelete(buffer, &model.buffers_by_handle, compare_handles);
    free(buffer);
    return 0;
}

static int map_on(struct gpu *gpu, struct buffer *buffer)
{
    u64 start = buffer->address, end = start + buffer->bytes;
    bool on_device = buffer->flags & (MEMORY_VRAM | MEMORY_DOORBELL | MEMORY_MMIO);
    if (!gpu->render_file)
        return refuse(ENODEV, "ACQUIRE_VM must come first");
    if (buffer->mapped_on & 1 << gpu->index)
        return 0;
    if (!start || start % PAGE || end > address_limit() || end < start)
        return refuse(EINVAL, "%#" PRIx64 " is no page of the GPU's address space", start);
    if (on_device && gpu != buffer->owner && !peers_linked())
        return refuse(EINVAL, "GPU %u cannot reach its peer's memory", gpu->index);
    if (ranges_overlap(&gpu->space, start, end))
        return refuse(EINVAL, "%#" PRIx64 " overlaps another mapping", start);
    ranges_insert(&gpu->space, (struct range){.start = start, .end = end, .buffer = buffer});
    buffer->mapped_on |= 1 << gpu->index;
    return 0;
}

static int unmap_from(struct gpu *gpu, struct buffer *buffer)
{
    u64 start = buffer->address, end = start + buffer->bytes;
    if (!(buffer->mapped_on & 1 << gpu->index))
        return refuse(EINVAL, "%#" PRIx64 " is not mapped on GPU %u", start, gpu->index);
    if (ranges_overlap(&gpu->space, start, end)->queue_users)
        return refuse(EBUSY, "a queue uses %#" PRIx64, start);
    ranges_remove(&gpu->space, start, end);
    buffer->mapped_on &= ~(1 << gpu->index);
    return 0;
}

static int for_each_gpu(u64 handle, u64 gpu_ids, u32 count, u32 *done,
                        int change(struct gpu *, struct buffer *))
{
    struct buffer *buffer = find_buffer(handle);
    if (!count || *done > count)
        return refuse(EINVAL, "%u of %u GPUs are said to be done", *done, count);
    if (!gpu_ids)
        return refuse(EFAULT, "the list of GPUs is null");
    if (!buffer)
        return refuse(find_gpu(handle >> 32) ? ENOMEM : EINVAL, "no buffer has that handle");
    for (; *done < count; ++*done) {
        struct gpu *gpu = find_gpu(((const u32 *)gpu_ids)[*done]);
        int error = gpu ? change(gpu, buffer) : refuse(EINVAL, "entry %u names no GPU", *done);
        if (error)
            return error;
    }
    return 0;
}

int map_memory(struct map_memory *args)
{
    return for_each_gpu(args->handle, args->gpu_ids, args->count, &args->done, map_on);
}

int unmap_memory(struct unmap_memory *args)
{
    return for_each_gpu(args->handle, args->gpu_ids, args->count, &args->done, unmap_from);
}

static int locate_kfd_page(u64 offset, u64 bytes, u64 *backing_offset)
{
    struct gpu *gpu = find_gpu((u16)(offset >> 46));
    u32 kind = offset >> 62;
    if (kind == OFFSET_EVENTS) {
        if (!model.event_page || bytes > SIGNAL_EVENTS * sizeof(u64))
            return refuse(EINVAL, "there is no event page of that size");
        *backing_offset = model.event_page->offset;
        return 0;
    }
    if (!gpu || (kind != OFFSET_DOORBELLS && kind != OFFSET_MMIO))
        return refuse(ENODEV, "offset %#" PRIx64 " names no page of a GPU", offset);
    struct buffer *page = kind == OFFSET_DOORBELLS ? &gpu->doorbells : &gpu->mmio;
    give_backing(page, kind == OFFSET_DOORBELLS ? DOORBELL_BYTES : PAGE);
    *backing_offset = page->offset;
    return bytes == page->bytes ? 0 : refuse(EINVAL, "it takes %" PRIu64 " bytes", page->bytes);
}

/* Checks an mmap of a device node and finds the memory behind it. */
int locate_mapping(const struct file *file, u64 offset, u64 bytes, int protection, int flags,
                   u64 *backing_offset)
{
    struct buffer *buffer;
    if (offset % PAGE || (!(flags & MAP_SHARED) && protection != PROT_NONE))
        return refuse(EINVAL, "a device mapping is shared and starts a page");
    if (file->inherited)
        return refuse(EINVAL, "the descriptor belongs to the parent process");
    if (file->gpu < 0)
        return locate_kfd_page(offset, round_up(bytes, PAGE), backing_offset);
    LIST_FOREACH(buffer, &model.buffers, link)
        if (buffer->offset == offset && !buffer->imported && buffer->owner == gpu_at(file->gpu))
            break;
    if (!buffer || bytes > buffer->bytes)
        return refuse(EINVAL, "this GPU has no such buffer at offset %#" PRIx64, offset);
    if (buffer->owner->render_file != file->inode)
        return refuse(EACCES, "the buffer belongs to another open file");
    if (buffer->flags & MEMORY_USERPTR)
        return refuse(EPERM, "user memory cannot be mapped again");
    *backing_offset = offset;
    return 0;
}

/* What the driver's MMU notifiers do. */
void cpu_unmapped(u64 start, u64 end)
{
    struct buffer *buffer;
    struct queue *queue;
    if (ranges_overlap(&model.once_pinned, start, end))
        LIST_FOREACH(buffer, &model.buffers, link)
            if (buffer->flags & MEMORY_USERPTR && buffer->offset < end &&
                start < buffer->offset + buffer->bytes)
                buffer->orphaned = true;
    ranges_remove(&model.once_pinned, start, end);
    TAILQ_FOREACH(queue, &model.queues, link)
        if (is_aql(queue) && start <= queue->args.save_area && queue->args.save_area < end)
            violation("the save area of live queue %u was unmapped", queue->args.queue_id);
    ranges_remove(&model.svm, start, end);
}
