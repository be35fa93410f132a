// The component's exports, which feed batches to a processor record by record or key by key.

#include "internal.h"

#include <stdio.h>

typedef struct {
    abi_list name, kind, traits;
} abi_offer;

typedef struct {
    uint32_t input;
    abi_column values;
    abi_list ends;
    bool is_unfinished;
} abi_side;

IMPORT("task", "inputs") void heddle__host_inputs(abi_list *ports);
IMPORT("task", "more-values") void heddle__host_more_values(uint32_t input, abi_column *values);
IMPORT("failures", "ungroup") void heddle__host_ungroup(void);

// How far one sorted input has been read.
typedef struct {
    abi_side *side;
    uint32_t next, end;
    bool has_more;
    arena *memory;
} cursor;

struct heddle_group {
    cursor *cursors;
    size_t count;
};

static const heddle_processor *processor;
static abi_list inputs;

// Ends a call. All zeros is `ok`, with `false` or an empty list where there is a value.
static const abi_variant *succeed(void) {
    static const abi_variant ok;
    heddle__handled.is_any = false;
    heddle__report_time();
    heddle__report_counters();
    fflush(stdout);
    return &ok;
}

static abi_list string(const char *text) { return (abi_list){(void *)text, strlen(text)}; }

static void release_column(abi_column column) {
    release(column.cells);
    release(column.ends);
}

EXPORT("catalog", "describe") const abi_list *heddle__describe(void) {
    static abi_list traits[] = {{"grouped", 7}, {"streaming", 9}}, described;
    size_t count = 0;
    while (heddle_processors_[count].name) count++;
    abi_offer *offers = heddle__resize(NULL, count, sizeof *offers);
    for (size_t at = 0; at < count; at++) {
        const heddle_processor *it = &heddle_processors_[at];
        abi_list own = {traits + !it->group, (it->group != NULL) + it->streams};
        offers[at] = (abi_offer){string(it->name), string("processor"), own};
    }
    described = (abi_list){offers, count};
    return &described;
}

EXPORT("processor", "open") const abi_variant *heddle__open(char *name, size_t size) {
    processor = heddle_processors_;
    while (processor->name && !is_named((abi_list){name, size}, processor->name)) processor++;
    if (!processor->name)
        heddle__misuse("the plugin has no processor named `%.*s`", (int)size, name);
    // Otherwise a trap would lose the last lines, which say the most.
    static char line[BUFSIZ];
    setvbuf(stdout, line, _IOLBF, sizeof line);
    heddle__host_inputs(&inputs);
    heddle__open_outputs();
    if (!processor->group) heddle__host_ungroup();
    if (processor->open) processor->open();
    heddle__check_config();
    return succeed();
}

uint32_t heddle_input(const char *name) { return heddle__find_port(inputs, "input", name); }

static void deliver(const heddle_record *record) {
    if (!processor->record) {
        heddle__handled.is_any = false;
        heddle__misuse("the processor `%s` has no `record` function, so it takes only sorted "
                       "input; feed it by an edge with `route = \"hash\"`",
                       processor->name);
    }
    heddle__pass_time(record->has_time ? &record->time : NULL);
    processor->record(record);
}

static const abi_variant *process(uint32_t input, abi_column keys, abi_column values,
                                  abi_list times) {
    arena *memory = NULL;
    for (uint32_t at = 0; at < keys.count; at++) {
        heddle__handled = (handled_record){.is_any = true, .index = at};
        deliver(&(heddle_record){heddle__decode(&keys, at, &memory),
                                 heddle__decode(&values, at, &memory), input, times.size > 0,
                                 times.size ? ((int64_t *)times.data)[at] : 0});
        heddle__free(&memory);
    }
    release_column(keys);
    release_column(values);
    release(times);
    return succeed();
}

EXPORT("processor", "process")
const abi_variant *heddle__process(uint32_t input, COLUMN_PARAMETERS(k), COLUMN_PARAMETERS(v)) {
    return process(input, COLUMN_FROM(k), COLUMN_FROM(v), (abi_list){0});
}

EXPORT("streaming", "process-at")
const abi_variant *heddle__process_at(uint32_t input, COLUMN_PARAMETERS(k), COLUMN_PARAMETERS(v),
                                      int64_t *times, size_t count) {
    return process(input, COLUMN_FROM(k), COLUMN_FROM(v), (abi_list){times, count});
}

static bool step(cursor *from, heddle_value *value) {
    abi_column *values = &from->side->values;
    heddle__free(&from->memory);
    if (from->next == from->end && from->has_more) {
        release_column(*values);
        heddle__host_more_values(from->side->input, values);
        *from = (cursor){.side = from->side, .end = values->count, .has_more = values->count > 0};
    }
    if (from->next == from->end) return false;
    *value = heddle__decode(values, from->next++, &from->memory);
    return true;
}

bool heddle_next(heddle_group *group, heddle_value *value) {
    for (size_t at = 0; at < group->count; at++)
        if (step(&group->cursors[at], value)) return true;
    return false;
}

bool heddle_next_from(heddle_group *group, uint32_t input, heddle_value *value) {
    for (size_t at = 0; at < group->count; at++)
        if (group->cursors[at].side->input == input) return step(&group->cursors[at], value);
    heddle__misuse("the input number %u is not sorted, so its records go to `record`", input);
}

static void deliver_each(heddle_value key, heddle_group *group) {
    for (cursor *from = group->cursors; from < group->cursors + group->count; from++)
        for (heddle_record it = {.key = key, .input = from->side->input}; step(from, &it.value);)
            deliver(&it);
}

EXPORT("processor", "process-groups")
const abi_variant *heddle__process_groups(COLUMN_PARAMETERS(k), abi_side *sides, size_t count) {
    abi_column keys = COLUMN_FROM(k);
    heddle_group group = {heddle__resize(NULL, count, sizeof(cursor)), count};
    for (uint32_t key = 0; key < keys.count; key++) {
        for (size_t at = 0; at < count; at++) {
            const uint32_t *ends = sides[at].ends.data;
            bool has_more = sides[at].is_unfinished && key + 1 == keys.count;
            group.cursors[at] =
                (cursor){&sides[at], key ? ends[key - 1] : 0, ends[key], has_more, NULL};
        }
        arena *memory = NULL;
        heddle__pass_time(NULL);
        // Its variables may have taken in some of the values by the time that it rejects the key.
        heddle__handled =
            (handled_record){.is_any = true, .has_effects = !processor->streams, .index = key};
        (processor->group ? processor->group : deliver_each)(heddle__decode(&keys, key, &memory),
                                                             &group);
        heddle__free(&memory);
        for (size_t at = 0; at < count; at++) heddle__free(&group.cursors[at].memory);
    }
    for (size_t at = 0; at < count; at++) {
        release_column(sides[at].values);
        release(sides[at].ends);
    }
    release((abi_list){sides, count});
    release_column(keys);
    free(group.cursors);
    return succeed();
}

EXPORT("processor", "end-input") const abi_variant *heddle__end_input(uint32_t input) {
    (void)input;
    return succeed();
}

// A processor that streams holds nothing but its output, so each of these only sends that.
EXPORT("streaming", "snapshot") const abi_variant *heddle__snapshot(void) {
    heddle__flush();
    return succeed();
}

EXPORT("streaming", "flush") const abi_variant *heddle__flush_call(uint32_t state) {
    (void)state;
    return heddle__snapshot();
}

EXPORT("streaming", "advance") const abi_variant *heddle__advance(uint32_t clock, int64_t time) {
    (void)clock, (void)time;
    return heddle__snapshot();
}

EXPORT("processor", "close") const abi_variant *heddle__close(void) {
    if (processor->close) processor->close();
    return heddle__snapshot();
}
