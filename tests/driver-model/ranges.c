/* Sets of disjoint address ranges, in the C library's balanced trees. */
#include "model.h"

/* Ranges that overlap are equal, so a search finds one that does. */
static int compare_ranges(const void *one, const void *other)
{
    const struct range *a = one, *b = other;
    return a->end <= b->start ? -1 : a->start >= b->end;
}

static struct range *any_overlap(struct ranges *set, u64 start, u64 end)
{
    struct range key = {.start = start, .end = end};
    struct range **found = tfind(&key, &set->root, compare_ranges);
    return found ? *found : NULL;
}

/* The first range that overlaps [start, end), or null. */
struct range *ranges_overlap(struct ranges *set, u64 start, u64 end)
{
    struct range *first = any_overlap(set, start, end), *earlier;
    while (first && first->start > start && (earlier = any_overlap(set, start, first->start)))
        first = earlier;
    return first;
}

/* Nothing in the set may overlap `range`. */
void ranges_insert(struct ranges *set, struct range range)
{
    struct range *kept = allocate(sizeof *kept);
    *kept = range;
    if (!tsearch(kept, &set->root, compare_ranges))
        die("out of memory");
}

/* Makes `address` a boundary. */
void ranges_split(struct ranges *set, u64 address)
{
    struct range *lower = any_overlap(set, address, address);
    if (!lower)
        return;
    struct range upper = *lower;
    lower->end = upper.start = address;
    ranges_insert(set, upper);
}

void ranges_remove(struct ranges *set, u64 start, u64 end)
{
    if (!any_overlap(set, start, end))
        return;
    ranges_split(set, start);
    ranges_split(set, end);
    for (struct range *range; (range = any_overlap(set, start, end)); free(range))
        tdelete(range, &set->root, compare_ranges);
}
