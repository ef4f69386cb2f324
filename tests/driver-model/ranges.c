/* Sets of disjoint address ranges. Any change invalidates pointers into the set. */
#include "model.h"

/* The first range that ends after `address`, or one past the last. */
struct range *ranges_from(struct ranges *set, u64 address)
{
    size_t low = 0, high = set->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (set->items[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return set->items + low;
}

/* The first range that overlaps [start, end), or null. */
struct range *ranges_overlap(struct ranges *set, u64 start, u64 end)
{
    EACH_RANGE(range, set, start, end)
        return range;
    return NULL;
}

/* Nothing in the set may overlap `range`. */
void ranges_insert(struct ranges *set, struct range range)
{
    if (set->count == set->capacity) {
        set->capacity = 2 * set->capacity + 64;
        if (!(set->items = reallocarray(set->items, set->capacity, sizeof range)))
            die("out of memory");
    }
    struct range *place = ranges_from(set, range.start);
    memmove(place + 1, place, (set->items + set->count++ - place) * sizeof range);
    *place = range;
}

/* Makes `address` a boundary. */
void ranges_split(struct ranges *set, u64 address)
{
    struct range *lower = ranges_overlap(set, address, address);
    if (!lower)
        return;
    struct range upper = *lower;
    lower->end = upper.start = address;
    ranges_insert(set, upper);
}

void ranges_remove(struct ranges *set, u64 start, u64 end)
{
    if (!ranges_overlap(set, start, end))
        return;
    ranges_split(set, start);
    ranges_split(set, end);
    struct range *first = ranges_from(set, start), *kept = ranges_from(set, end);
    memmove(first, kept, (set->items + set->count - kept) * sizeof *kept);
    set->count -= kept - first;
}
