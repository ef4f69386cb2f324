/* Dma-bufs, the render node's objects and its mappings, and the functions of libdrm that ROCr uses
 * for them. A dma-buf is the exporter's device memory opened anew, positioned at the buffer, with a
 * label on the page before. So it works in any process on the model that it is passed to. */
#include "model.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

struct label { u64 bytes; u32 gpu_id, flags; };
struct dmabuf { u64 inode, offset; struct label label; };

/* A render node's name for a buffer is its position here, plus 1. */
struct object { int file; struct dmabuf dmabuf; };

static bool describe(int fd, struct dmabuf *dmabuf)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || (u64)status.st_size != BACKING_BYTES)
        return false;
    *dmabuf = (struct dmabuf){.inode = status.st_ino, .offset = lseek(fd, 0, SEEK_CUR)};
    return dmabuf->offset &&
           pread(fd, &dmabuf->label, sizeof dmabuf->label, dmabuf->offset - PAGE) > 0;
}

static int reopen(int fd, u64 offset, u32 flags)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int copy = syscall(SYS_openat, AT_FDCWD, path, flags & (O_RDWR | O_CLOEXEC));
    if (copy >= 0 && lseek(copy, offset, SEEK_SET) < 0)
        die("cannot make a dma-buf: %m");
    return copy;
}

int export_dmabuf(struct export_dmabuf *args)
{
    struct buffer *buffer = find_buffer(args->handle);
    if (!buffer)
        return refuse(EINVAL, "no buffer has handle %#" PRIx64, args->handle);
    if (!(buffer->flags & (MEMORY_VRAM | MEMORY_GTT)))
        return refuse(EPERM, "only VRAM and GTT can be exported");
    struct label label = {buffer->bytes, buffer->owner->id, buffer->flags};
    if (!buffer->imported && pwrite(model.backing, &label, sizeof label, buffer->offset - PAGE) < 0)
        die("cannot label a dma-buf: %m");
    buffer->exported = true;
    args->fd = buffer->imported ? reopen(buffer->file, buffer->offset, args->flags | O_RDWR)
                                : reopen(model.backing, buffer->offset, args->flags | O_RDWR);
    return args->fd < 0 ? errno : 0;
}

int get_dmabuf_info(struct get_dmabuf_info *args)
{
    struct dmabuf dmabuf;
    if (!describe(args->fd, &dmabuf) || !find_gpu(dmabuf.label.gpu_id))
        return EINVAL;
    args->bytes = dmabuf.label.bytes;
    args->gpu_id = dmabuf.label.gpu_id;
    args->flags = dmabuf.label.flags & (MEMORY_VRAM | MEMORY_GTT | MEMORY_PUBLIC);
    args->metadata_bytes = 0;
    return 0;
}

/* A buffer that shows `bytes` of a dma-buf from `offset` on. */
static struct buffer *view(int fd, const struct dmabuf *dmabuf, u64 offset, u64 bytes, u32 rights)
{
    struct buffer *buffer = allocate(sizeof *buffer);
    *buffer = (struct buffer){
        .owner = find_gpu(dmabuf->label.gpu_id), .bytes = bytes, .offset = dmabuf->offset + offset,
        .flags = (dmabuf->label.flags & (MEMORY_VRAM | MEMORY_GTT)) | rights, .imported = true,
        .view = (u8 *)syscall(SYS_mmap, NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
                              dmabuf->offset + offset)};
    return buffer;
}

int import_dmabuf(struct import_dmabuf *args)
{
    struct dmabuf dmabuf;
    if (!find_gpu(args->gpu_id) || !describe(args->fd, &dmabuf) || !find_gpu(dmabuf.label.gpu_id))
        return refuse(EINVAL, "that is no dma-buf of a GPU");
    struct buffer *buffer =
        view(args->fd, &dmabuf, 0, dmabuf.label.bytes, MEMORY_WRITABLE | MEMORY_EXECUTABLE);
    buffer->address = args->address;
    buffer->file = fcntl(args->fd, F_DUPFD_CLOEXEC, 0);
    args->handle = list_buffer(buffer);
    return 0;
}

bool locate_dmabuf(int fd, u64 offset, u64 bytes, u64 *position, int *error)
{
    struct dmabuf dmabuf;
    if (!describe(fd, &dmabuf))
        return false;
    *position = dmabuf.offset + offset;
    if (offset + bytes > dmabuf.label.bytes)
        *error = refuse(EINVAL, "the mapping passes the end of its dma-buf");
    else if (dmabuf.label.flags & MEMORY_VRAM && machine.small_bar)
        violation("the host maps VRAM that its BAR does not reach");
    return true;
}

static struct object *find_object(struct gpu *gpu, u32 handle)
{
    bool exists = handle - 1 < gpu->object_count && gpu->objects[handle - 1].file >= 0;
    return exists ? &gpu->objects[handle - 1] : NULL;
}

int prime_fd_to_handle(struct gpu *gpu, struct prime_fd_to_handle *args)
{
    struct dmabuf dmabuf;
    if (!describe(args->fd, &dmabuf))
        return refuse(EINVAL, "that is no dma-buf");
    for (args->handle = 1; args->handle <= gpu->object_count; args->handle++) {
        const struct object *known = find_object(gpu, args->handle);
        if (known && known->dmabuf.inode == dmabuf.inode && known->dmabuf.offset == dmabuf.offset)
            return 0;
    }
    if (!(gpu->objects = reallocarray(gpu->objects, ++gpu->object_count, sizeof *gpu->objects)))
        die("out of memory");
    gpu->objects[args->handle - 1] = (struct object){fcntl(args->fd, F_DUPFD_CLOEXEC, 0), dmabuf};
    model.counts[COUNT_objects]++;
    return 0;
}

int prime_handle_to_fd(struct gpu *gpu, struct prime_handle_to_fd *args)
{
    const struct object *object = find_object(gpu, args->handle);
    if (!object)
        return refuse(ENOENT, "no object has handle %u", args->handle);
    args->fd = reopen(object->file, object->dmabuf.offset, args->flags);
    return args->fd < 0 ? errno : 0;
}

/* The offset is the object's own, and `locate_object` finds it again. */
int gem_mmap(struct gpu *gpu, struct gem_mmap *args)
{
    if (!find_object(gpu, args->handle_or_offset))
        return refuse(ENOENT, "no object has that handle");
    args->handle_or_offset = OBJECT_OFFSETS + (u32)args->handle_or_offset * PAGE;
    return 0;
}

int locate_object(struct gpu *gpu, u64 offset)
{
    const struct object *object = find_object(gpu, (offset - OBJECT_OFFSETS) / PAGE);
    return object ? object->file : -1;
}

/* Ends an object's mappings in a range, or with a handle of 0 any object's. */
static u32 clear(struct gpu *gpu, u32 handle, u64 start, u64 end)
{
    u32 count = 0;
    for (struct range *range; start < end && (range = ranges_overlap(&gpu->space, start, end));) {
        struct range found = *range;
        start = found.end;
        if (!found.buffer->object || (handle && found.buffer->object != handle))
            continue;
        ranges_remove(&gpu->space, found.start, found.end);
        syscall(SYS_munmap, found.buffer->view, found.buffer->bytes);
        free(found.buffer);
        count++;
    }
    return count;
}

int gem_close(struct gpu *gpu, struct gem_close *args)
{
    struct object *object = find_object(gpu, args->handle);
    if (!object)
        return refuse(EINVAL, "no object has handle %u", args->handle);
    clear(gpu, args->handle, 0, address_limit());
    close(object->file);
    object->file = -1;
    model.counts[COUNT_objects]--;
    return 0;
}

int gem_va(struct gpu *gpu, struct gem_va *args)
{
    const struct object *object = find_object(gpu, args->handle);
    u64 start = args->address, end = start + args->bytes;
    if (!object)
        return refuse(ENOENT, "no object has handle %u", args->handle);
    if (args->operation == VA_UNMAP) {
        const struct range *range = ranges_overlap(&gpu->space, start, start + 1);
        bool ended = range && range->start == start && clear(gpu, args->handle, start, start + 1);
        return ended ? 0 : refuse(ENOENT, "no mapping of the object starts at %#" PRIx64, start);
    }
    const struct label *label = &object->dmabuf.label;
    if ((args->operation != VA_MAP && args->operation != VA_REPLACE) || end <= start ||
        (start | end | args->offset) % PAGE || end > address_limit() ||
        args->offset + args->bytes > label->bytes)
        return refuse(EINVAL, "it maps whole pages that lie within the object");
    if (args->operation == VA_REPLACE)
        clear(gpu, 0, start, end);
    if (ranges_overlap(&gpu->space, start, end))
        return refuse(EINVAL, "%#" PRIx64 " overlaps another mapping", start);
    if (machine.minor < 15)
        violation("this driver loses a render node's mappings when it evicts the queues");
    if (label->flags & MEMORY_VRAM && label->gpu_id != gpu->id && !peers_linked())
        violation("GPU %u maps memory of a peer that it cannot reach", gpu->index);
    u32 rights = (args->flags & VA_WRITABLE ? MEMORY_WRITABLE : 0) |
                 (args->flags & VA_EXECUTABLE ? MEMORY_EXECUTABLE : 0);
    struct buffer *buffer = view(object->file, &object->dmabuf, args->offset, args->bytes, rights);
    buffer->object = args->handle;
    ranges_insert(&gpu->space, (struct range){.start = start, .end = end, .buffer = buffer});
    return 0;
}

/* ---- libdrm, which counts the imports of one buffer ---- */

struct libdrm_buffer { int fd; u32 handle, imports; struct libdrm_buffer *next; };
struct libdrm_import { struct libdrm_buffer *buffer; u64 bytes; };
static struct libdrm_buffer *libdrm_buffers;

#define DRM(fd, name, argument) (ioctl(fd, _IOWR('d', DRM_##name, *(argument)), argument) ? -errno : 0)

int amdgpu_bo_import(struct libdrm_device *device, u32 type, u32 fd, struct libdrm_import *result)
{
    struct prime_fd_to_handle prime = {.fd = fd};
    struct dmabuf dmabuf;
    int node = amdgpu_device_get_fd(device);
    if (type != 2 || !describe(fd, &dmabuf) || DRM(node, PRIME_FD_TO_HANDLE, &prime))
        return -EINVAL;
    struct libdrm_buffer *buffer = libdrm_buffers;
    while (buffer && (buffer->fd != node || buffer->handle != prime.handle))
        buffer = buffer->next;
    if (!buffer) {
        buffer = allocate(sizeof *buffer);
        *buffer = (struct libdrm_buffer){node, prime.handle, 0, libdrm_buffers};
        libdrm_buffers = buffer;
    }
    buffer->imports++;
    *result = (struct libdrm_import){buffer, dmabuf.label.bytes};
    return 0;
}

int amdgpu_bo_export(struct libdrm_buffer *buffer, u32 type, u32 *result)
{
    struct prime_handle_to_fd prime = {buffer->handle, O_CLOEXEC | O_RDWR, -1};
    int error = type == 2 ? DRM(buffer->fd, PRIME_HANDLE_TO_FD, &prime) : 0;
    *result = type == 2 ? (u32)prime.fd : buffer->handle;
    return error;
}

int amdgpu_bo_va_op(struct libdrm_buffer *buffer, u64 offset, u64 bytes, u64 address, u64 flags,
                    u32 operation)
{
    (void)flags; /* libdrm gives every right. */
    struct gem_va request = {buffer->handle, 0, operation, VA_READABLE | VA_WRITABLE | VA_EXECUTABLE,
                             address, offset, round_up(bytes, PAGE)};
    return DRM(buffer->fd, GEM_VA, &request);
}

int amdgpu_bo_free(struct libdrm_buffer *buffer)
{
    struct gem_close request = {.handle = buffer->handle};
    return --buffer->imports ? 0 : DRM(buffer->fd, GEM_CLOSE, &request);
}
