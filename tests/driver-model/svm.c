/* Shared virtual memory: attributes of ordinary process memory. Nothing really migrates. */
#include "model.h"

static struct svm_state default_state(void)
{
    return (struct svm_state){
        .preferred = SVM_NOWHERE,
        .prefetch = SVM_NOWHERE,
        .flags = SVM_HOST_ACCESS | SVM_COHERENT,
        .granularity = 9,
        .access = model.xnack ? UINT32_MAX : 0,
    };
}

static bool valid_setting(struct svm_attribute attribute)
{
    bool is_gpu = find_gpu(attribute.value);
    switch (attribute.type) {
    case SVM_PREFERRED:
        return is_gpu || attribute.value == 0 || attribute.value == SVM_NOWHERE;
    case SVM_PREFETCH:
        return is_gpu || attribute.value == 0;
    case SVM_ACCESS ... SVM_NO_ACCESS:
        return is_gpu;
    default:
        return attribute.type <= SVM_GRANULARITY;
    }
}

static void apply(struct svm_state *state, struct svm_attribute attribute)
{
    u32 value = attribute.value, bit;
    switch (attribute.type) {
    case SVM_PREFERRED:
        state->preferred = value;
        break;
    case SVM_PREFETCH:
        state->prefetch = value;
        break;
    case SVM_ACCESS ... SVM_NO_ACCESS:
        bit = 1 << find_gpu(value)->index;
        state->access = (state->access & ~bit) | (attribute.type == SVM_ACCESS ? bit : 0);
        state->in_place = (state->in_place & ~bit) | (attribute.type == SVM_IN_PLACE ? bit : 0);
        break;
    case SVM_SET_FLAGS:
        state->flags |= value;
        break;
    case SVM_CLEAR_FLAGS:
        state->flags &= ~value;
        break;
    case SVM_GRANULARITY:
        state->granularity = smaller(value, 63);
    }
}

static int set_attributes(struct svm *args, u64 end)
{
    for (u32 i = 0; i < args->count; i++)
        if (!valid_setting(args->attributes[i]))
            return refuse(EINVAL, "attribute %u is not valid", i);
    ranges_split(&model.svm, args->start);
    ranges_split(&model.svm, end);
    for (u64 at = args->start; at < end;) {
        struct range *range = ranges_overlap(&model.svm, at, end);
        if (!range || range->start > at) {
            struct range gap = {at, range ? range->start : end, .svm = default_state()};
            ranges_insert(&model.svm, gap);
            continue;
        }
        for (u32 i = 0; i < args->count; i++)
            apply(&range->svm, args->attributes[i]);
        at = range->end;
    }
    return 0;
}

/* Reports what all the registered ranges have in common. */
static int get_attributes(struct svm *args, u64 end)
{
    const struct range *first = ranges_overlap(&model.svm, args->start, end);
    struct svm_state common = first ? first->svm : default_state();
    u32 any_flags = common.flags;
    EACH_RANGE(range, &model.svm, args->start, end) {
        common.preferred = range->svm.preferred == common.preferred ? common.preferred : SVM_NOWHERE;
        common.prefetch = range->svm.prefetch == common.prefetch ? common.prefetch : SVM_NOWHERE;
        common.granularity = smaller(common.granularity, range->svm.granularity);
        common.access &= range->svm.access;
        common.in_place &= range->svm.in_place;
        common.flags &= range->svm.flags;
        any_flags |= range->svm.flags;
    }
    const u32 values[] = {
        [SVM_PREFERRED] = common.preferred, [SVM_PREFETCH] = common.prefetch,
        [SVM_SET_FLAGS] = common.flags,     [SVM_CLEAR_FLAGS] = ~any_flags,
        [SVM_GRANULARITY] = common.granularity,
    };
    for (u32 i = 0; i < args->count; i++) {
        struct svm_attribute *attribute = &args->attributes[i];
        const struct gpu *gpu = find_gpu(attribute->value);
        if (attribute->type == SVM_ACCESS && gpu)
            attribute->type = common.access & 1 << gpu->index     ? SVM_ACCESS
                              : common.in_place & 1 << gpu->index ? SVM_IN_PLACE
                                                                  : SVM_NO_ACCESS;
        else if (attribute->type < SVM_ACCESS ||
                 (attribute->type > SVM_NO_ACCESS && attribute->type < LENGTH(values)))
            attribute->value = values[attribute->type];
        else
            return refuse(EINVAL, "attribute %u cannot be queried", i);
    }
    return 0;
}

int svm(struct svm *args)
{
    u64 start = args->start, end = start + args->bytes;
    if (machine.no_svm)
        return EPERM;
    if (!start || end <= start || (start | end) % PAGE || args->op > 1)
        return refuse(EINVAL, "it sets or gets whole pages");
    if (!cpu_mapped(start, args->bytes) || ranges_overlap(&model.device_mappings, start, end))
        return refuse(EFAULT, "%#" PRIx64 " is not ordinary mapped memory", start);
    for (u32 index = 0; index < machine.gpu_count; index++)
        if (ranges_overlap(&model.gpus[index].space, start, end))
            return refuse(EADDRINUSE, "%#" PRIx64 " overlaps a buffer", start);
    return args->op ? get_attributes(args, end) : set_attributes(args, end);
}

bool svm_covers_save_area(const struct gpu *gpu, u64 start, u64 bytes)
{
    u64 covered = start;
    EACH_RANGE(range, &model.svm, start, start + bytes)
        if (range->start <= covered && range->svm.flags & SVM_ALWAYS_MAPPED &&
            (range->svm.access | range->svm.in_place) & 1 << gpu->index)
            covered = range->end;
    return covered >= start + bytes;
}
