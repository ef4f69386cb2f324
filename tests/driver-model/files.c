/* The functions replaced in the C library. Each open device node is an empty in-memory file known
 * by its inode, so duplicates work and every call enters the kernel once, as a real one would. */
#include "model.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))
#define NODE_NAME "driver-model-node"
#define KFD_FOLDER "/sys/devices/virtual/kfd"

static struct file *files;
static size_t file_count;
static dev_t node_device;
static u64 topology_inodes[1024]; /* By descriptor: the file last opened there. */

static int fail_with(int error)
{
    errno = error;
    return -1;
}

const struct file *find_file(int fd)
{
    struct stat status;
    if (!file_count || fstat(fd, &status) != 0 || status.st_dev != node_device)
        return NULL;
    for (size_t i = file_count; i-- > 0;)
        if (files[i].inode == status.st_ino)
            return &files[i];
    return NULL;
}

void inherit_files(void)
{
    for (size_t i = 0; i < file_count; i++)
        files[i].inherited = true;
}

u64 count_descriptors(void)
{
    DIR *list = fdopendir(syscall(SYS_openat, AT_FDCWD, "/proc/self/fd", O_RDONLY | O_CLOEXEC));
    u64 count = 0;
    for (struct dirent *entry; (entry = readdir(list));) {
        char target[PATH_MAX] = "";
        if (readlinkat(dirfd(list), entry->d_name, target, sizeof target - 1) > 0)
            count += strstr(target, NODE_NAME) || strstr(target, overlay());
    }
    closedir(list);
    return count;
}

/* What follows `folder` in `path`, or null if the path lies elsewhere. */
static const char *inside(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    bool found = strncmp(path, folder, length) == 0 && (!path[length] || path[length] == '/');
    return found ? path + length : NULL;
}

/* `path` itself, or its place in the overlay if it belongs to the driver. */
static const char *redirect(const char *path, char moved[PATH_MAX])
{
    const char *alias = inside(path, "/sys/class/kfd");
    if (!alias && !inside(path, KFD_FOLDER) && !inside(path, "/sys/module/amdgpu") &&
        !inside(path, "/proc/modules") && !inside(path, "/dev/kfd") && !inside(path, "/dev/dri"))
        return path;
    lock();
    snprintf(moved, PATH_MAX, "%s%s%s", overlay(), alias ? KFD_FOLDER : "", alias ? alias : path);
    unlock();
    return moved;
}

/* With hidden-gpu, the first GPU is withheld as a container's device list would withhold it. */
static int check_permission(const char *path)
{
    const char *node = strstr(path, "/nodes/1/");
    if (machine.no_permission && strncmp(path, "/dev/", 5) == 0 && !machine.no_driver)
        return EACCES;
    return machine.hidden_gpu && (node || strcmp(path, "/dev/dri/renderD128") == 0) ? EPERM : 0;
}

static int begin_open(const char *path)
{
    lock();
    int error = begin_call(COUNT_open);
    unlock();
    if (machine.trace)
        dprintf(STDERR_FILENO, "driver model: open %s\n", path);
    return error ? error : check_permission(path);
}

static int open_node(int gpu, int flags)
{
    struct stat status;
    int fd = memfd_create(NODE_NAME, flags & O_CLOEXEC ? MFD_CLOEXEC : 0);
    if (fd < 0 || fstat(fd, &status) != 0)
        return -1;
    lock();
    if (!(files = reallocarray(files, file_count + 1, sizeof *files)))
        die("out of memory");
    files[file_count++] = (struct file){.inode = status.st_ino, .gpu = gpu};
    node_device = status.st_dev;
    unlock();
    return fd;
}

static int open_path(int folder, const char *path, int flags, mode_t mode)
{
    char moved[PATH_MAX];
    struct stat status;
    int minor, error;
    if (redirect(path, moved) == path)
        return syscall(SYS_openat, folder, path, flags, mode);
    if ((error = begin_open(path)))
        return fail_with(error);
    bool kfd = strcmp(path, "/dev/kfd") == 0;
    if (kfd || sscanf(path, "/dev/dri/renderD%d", &minor) == 1) {
        if (syscall(SYS_faccessat, AT_FDCWD, moved, F_OK) != 0)
            return -1;
        return open_node(kfd ? -1 : minor - FIRST_MINOR, flags);
    }
    if ((flags & O_ACCMODE) != O_RDONLY)
        return fail_with(EACCES);
    int fd = syscall(SYS_openat, AT_FDCWD, moved, flags, mode);
    if ((size_t)fd < LENGTH(topology_inodes) && fstat(fd, &status) == 0)
        __atomic_store_n(&topology_inodes[fd], status.st_ino, __ATOMIC_RELAXED);
    return fd;
}

#define MODE(mode, flags)                                                              \
    va_list rest;                                                                      \
    va_start(rest, flags);                                                             \
    mode_t mode = __OPEN_NEEDS_MODE(flags) ? va_arg(rest, mode_t) : 0;                 \
    va_end(rest)

int open(const char *path, int flags, ...)
{
    MODE(mode, flags);
    return open_path(AT_FDCWD, path, flags, mode);
}

int openat(int folder, const char *path, int flags, ...)
{
    MODE(mode, flags);
    return open_path(folder, path, flags, mode);
}

int __open_2(const char *path, int flags)
{
    return open_path(AT_FDCWD, path, flags, 0);
}

FILE *fopen(const char *path, const char *mode)
{
    char moved[PATH_MAX];
    if (redirect(path, moved) == path)
        return NEXT(fopen)(path, mode);
    int fd = open_path(AT_FDCWD, path, O_RDONLY | O_CLOEXEC, 0);
    return fd < 0 ? NULL : fdopen(fd, mode);
}

DIR *opendir(const char *path)
{
    char moved[PATH_MAX];
    if (redirect(path, moved) == path)
        return NEXT(opendir)(path);
    int fd = open_path(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0);
    return fd < 0 ? NULL : fdopendir(fd);
}

int stat(const char *path, struct stat *status)
{
    char moved[PATH_MAX];
    return fstatat(AT_FDCWD, redirect(path, moved), status, 0);
}

int access(const char *path, int mode)
{
    char moved[PATH_MAX];
    const char *real = redirect(path, moved);
    int error = real != path && mode != F_OK ? check_permission(path) : 0;
    return error ? fail_with(error) : syscall(SYS_faccessat, AT_FDCWD, real, mode);
}

ssize_t read(int fd, void *to, size_t bytes)
{
    extern ssize_t __read(int, void *, size_t);
    struct stat status;
    u64 inode = (size_t)fd < LENGTH(topology_inodes)
                    ? __atomic_load_n(&topology_inodes[fd], __ATOMIC_RELAXED)
                    : 0;
    if (inode && fstat(fd, &status) == 0 && status.st_ino == inode) {
        lock();
        int error = begin_call(COUNT_read);
        unlock();
        if (error)
            return fail_with(error);
    } else if (inode) {
        __atomic_store_n(&topology_inodes[fd], 0, __ATOMIC_RELAXED);
    }
    return __read(fd, to, bytes);
}

int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) != 'K' && _IOC_TYPE(request) != 'd')
        return syscall(SYS_ioctl, fd, request, argument);

    lock();
    const struct file *file = find_file(fd);
    int error = 0;
    if (file && file->gpu >= 0)
        error = drm_ioctl(gpu_at(file->gpu), request, argument);
    else if (file)
        error = file->inherited ? EBADF : kfd_ioctl(request, argument);
    unlock();
    if (!file)
        return syscall(SYS_ioctl, fd, request, argument);
    return error ? fail_with(error) : 0;
}

static void forget_mappings(u64 start, u64 bytes)
{
    u64 end = start + round_up(bytes, PAGE);
    ranges_remove(&model.device_mappings, start, end);
    ranges_remove(&model.anonymous_mappings, start, end);
    cpu_unmapped(start, end);
}

/* Anonymous mappings other than stacks count as calls: they reserve the GPU's addresses. */
void *mmap(void *wanted, size_t bytes, int protection, int flags, int fd, off_t offset)
{
    lock();
    const struct file *file = flags & MAP_ANONYMOUS ? NULL : find_file(fd);
    u64 position = offset;
    int error = 0;
    if (file && file->gpu >= 0 && position >= OBJECT_OFFSETS) {
        fd = locate_object(gpu_at(file->gpu), position);
        file = NULL;
        offset = 0;
    }
    bool is_dmabuf = !file && !(flags & MAP_ANONYMOUS) && locate_dmabuf(fd, offset, bytes, &position, &error);
    bool counted = file || is_dmabuf || (flags & (MAP_ANONYMOUS | MAP_STACK)) == MAP_ANONYMOUS;
    if (counted && !error)
        error = begin_call(COUNT_mmap);
    if (file && !error)
        error = end_call(locate_mapping(file, offset, bytes, protection, flags, &position));
    long start = error ? -1
                       : syscall(SYS_mmap, wanted, bytes, protection, flags,
                                 file ? model.backing : fd, position);
    error = error ? error : errno;
    if (start != -1) {
        forget_mappings(start, bytes);
        struct range range = {.start = start, .end = start + round_up(bytes, PAGE)};
        if (counted)
            ranges_insert(file || is_dmabuf ? &model.device_mappings : &model.anonymous_mappings, range);
        if (file && file->gpu < 0)
            madvise((void *)start, bytes, MADV_DONTFORK);
    }
    unlock();
    errno = error;
    return (void *)start;
}

int munmap(void *start, size_t bytes)
{
    lock();
    int error = syscall(SYS_munmap, start, bytes) == 0 ? 0 : errno;
    if (!error)
        forget_mappings((u64)start, bytes);
    unlock();
    return error ? fail_with(error) : 0;
}

#define SAME_AS(function) __attribute__((alias(#function)))
int open64(const char *, int, ...) SAME_AS(open);
int openat64(int, const char *, int, ...) SAME_AS(openat);
int __open64_2(const char *, int) SAME_AS(__open_2);
FILE *fopen64(const char *, const char *) SAME_AS(fopen);
int stat64(const char *, struct stat64 *) SAME_AS(stat);
void *mmap64(void *, size_t, int, int, int, off64_t) SAME_AS(mmap);
