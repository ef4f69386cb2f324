/* The input, the handles that calls have made, and what each call's status must be given those.
 *
 * Every kind of handle has a few slots. A destroyed object's handle stays in its slot, and an
 * empty slot stands for a made-up handle. */
#include <aqlite/aqlite.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SLOTS 4
#define LENGTH(array) (sizeof(array) / sizeof *(array))

static const uint8_t *input, *input_end;

static uint8_t byte(void) { return input < input_end ? *input++ : 0; }

static uint64_t number(void)
{
    static const uint64_t edges[] = {64, 1024, 1u << 31, UINT32_MAX, 1ull << 63, UINT64_MAX};
    uint8_t choice = byte();
    return choice < 240 ? choice % 40 : edges[choice % LENGTH(edges)];
}

/* Handles up to INTERCEPTOR rest on an address, which a later object may get. */
enum kind {
    SIGNAL, QUEUE, BUFFER, INTERCEPTOR, AGENT, REGION, ISA, GROUP, HANDLER, KERNEL, READER, CODE_OBJECT,
    EXECUTABLE, SYMBOL, SERVICES, SAMPLER, STREAM, EVENT, RECORDING, NODE, KINDS
};

/* The status that says "no such handle" and nothing else, for the kinds that have one. */
static const hsa_status_t refusals[KINDS] = {
    [SIGNAL] = HSA_STATUS_ERROR_INVALID_SIGNAL,
    [QUEUE] = HSA_STATUS_ERROR_INVALID_QUEUE,
    [AGENT] = HSA_STATUS_ERROR_INVALID_AGENT,
    [REGION] = HSA_STATUS_ERROR_INVALID_REGION,
    [ISA] = HSA_STATUS_ERROR_INVALID_ISA,
    [READER] = HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER,
    [EXECUTABLE] = HSA_STATUS_ERROR_INVALID_EXECUTABLE,
    [SYMBOL] = HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL,
    [STREAM] = HSA_STATUS_ERROR_INVALID_QUEUE,
};

struct slot {
    uint64_t words[3];
    enum { EMPTY, LIVE, STALE } state;
    enum kind kind;
    /* The handle of the object with which this one ends. */
    uint64_t owner;
};

static struct slot slots[KINDS][SLOTS];
/* The handles that the call under way was given, and the one that it makes. */
static struct slot *given[16], made;
static size_t given_count;

/* A slot whose handle the call need not check. */
static struct slot *any(enum kind kind)
{
    static const uint64_t made_up[] = {0x1234567880, 0x7ffe00000040, UINT64_MAX, 1ull << 63};
    uint8_t choice = byte();
    /* The first slots are the likeliest to be live. */
    struct slot *slot = &slots[kind][(int[]){0, 0, 0, 0, 1, 1, 2, 3}[choice % 8]];
    for (size_t i = 0; slot->state == EMPTY && i < LENGTH(slot->words); i++)
        slot->words[i] = made_up[(choice / 8 + i) % LENGTH(made_up)];
    slot->kind = kind;
    return slot;
}

static struct slot *pick(enum kind kind) { return given[given_count++] = any(kind); }

#define ANY(type, kind) (*(type *)any(kind)->words)
#define PICK(type, kind) (*(type *)pick(kind)->words)
/* Where a call puts the handle that it makes. */
#define NEW ((void *)made.words)

/* What a call promises if all its handles are live. With any other it must fail. */
enum promise { NOTHING, NO_REFUSAL, SUCCESS };

/* For each line with a call: 1 once it has been made, 2 once it has succeeded. */
static uint8_t reached[1024];

static bool judge(hsa_status_t status, enum promise promise, const char *call, int line)
{
    bool live = true, refused = false, succeeded = status == HSA_STATUS_SUCCESS;
    for (size_t i = 0; i < given_count; i++) {
        live &= given[i]->state == LIVE;
        refused |= !succeeded && status == refusals[given[i]->kind];
    }
    if (live ? (promise == SUCCESS && !succeeded) || (promise == NO_REFUSAL && refused) : succeeded) {
        fprintf(stderr, "%s gave %#x for %s\n", call, status, live ? "live handles" : "a dead handle");
        abort();
    }
    reached[line] |= 1 << succeeded;
    return succeeded;
}

/* Each says whether the call succeeded. */
#define MAY(call) judge(call, NOTHING, #call, __LINE__)
#define TAKES(call) judge(call, NO_REFUSAL, #call, __LINE__)
#define MUST(call) judge(call, SUCCESS, #call, __LINE__)

/* Keeps what a call has made, in any slot but the last. It ends with the call's first handle. */
static void keep(enum kind kind, bool succeeded)
{
    if (!succeeded)
        return;
    for (enum kind reused = 0; reused <= INTERCEPTOR; reused++)
        for (struct slot *slot = slots[reused]; slot < slots[reused] + SLOTS; slot++)
            slot->state = slot->state == STALE ? EMPTY : slot->state;
    made.state = LIVE;
    made.owner = kind == SYMBOL || kind == INTERCEPTOR ? given[0]->words[0] : 0;
    slots[kind][byte() % (SLOTS - 1)] = made;
}

/* Notes that the call has destroyed its first handle. */
static void bury(bool succeeded)
{
    if (!succeeded)
        return;
    given[0]->state = STALE;
    if (given[0]->kind != EXECUTABLE && given[0]->kind != QUEUE)
        return;
    struct slot *parts = slots[given[0]->kind == QUEUE ? INTERCEPTOR : SYMBOL];
    for (struct slot *part = parts; part < parts + SLOTS; part++)
        if (part->state == LIVE && part->owner == given[0]->words[0])
            part->state = STALE;
}

__attribute__((destructor)) static void report_reach(void)
{
    for (size_t line = 0; line < LENGTH(reached); line++)
        if (reached[line] == 1)
            fprintf(stderr, "the call in line %zu never succeeded\n", line);
}
