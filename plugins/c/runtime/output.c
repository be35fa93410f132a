// Packs emitted records into batches, one for each output.

#include "internal.h"

// Large enough to make the call cheap, small enough to stay in the cache.
enum { BATCH_BYTES = 128 << 10 };

typedef struct {
    uint32_t output;
    abi_column keys, values;
    abi_list times, partitions;
} abi_timed_batch;

IMPORT("task", "outputs") void heddle__host_outputs(abi_list *ports);
IMPORT("task", "emit") void heddle__host_emit(uint32_t, COLUMN_PARAMETERS(k), COLUMN_PARAMETERS(v));
IMPORT("task", "emit-to")
void heddle__host_emit_to(uint32_t, COLUMN_PARAMETERS(k), COLUMN_PARAMETERS(v), void *, size_t);
IMPORT("streams", "emit-at") void heddle__host_emit_at(const abi_timed_batch *);
IMPORT("streams", "saw-time") void heddle__host_saw_time(int64_t);

typedef struct {
    uint8_t encoding;
    buffer cells, ends;
} draft_column;

typedef struct {
    uint32_t count;
    bool is_routed;
    draft_column keys, values;
    buffer times, partitions;
} draft;

static abi_list ports;
static draft *drafts;
static bool has_time;
static int64_t current_time, latest_time = INT64_MIN;

static const abi_port *port(uint32_t output) {
    if (output >= ports.size) heddle__misuse("the vertex has no output number %u", output);
    return (const abi_port *)ports.data + output;
}

void heddle__open_outputs(void) {
    heddle__host_outputs(&ports);
    drafts = heddle__resize(NULL, ports.size, sizeof *drafts);
    for (uint32_t output = 0; output < ports.size; output++)
        drafts[output] = (draft){.is_routed = is_named(port(output)->route, "plugin")};
}

uint32_t heddle__find_port(abi_list among, const char *kind, const char *name) {
    for (uint32_t at = 0; at < among.size; at++)
        if (is_named(((const abi_port *)among.data)[at].name, name)) return at;
    // The job file is at fault, and no record.
    heddle__handled.is_any = false;
    heddle__misuse("the processor needs an %s named `%s`; add it in the job file, or give an edge "
                   "that `name`",
                   kind, name);
}

uint32_t heddle_output(const char *name) { return heddle__find_port(ports, "output", name); }

uint32_t heddle_partitions(uint32_t output) { return port(output)->partitions; }

// The buffer is empty afterwards, but its bytes stay until the next record.
static abi_list drain(buffer *from, size_t each) {
    abi_list list = {from->data, from->size / each};
    from->size = 0;
    return list;
}

static abi_column drain_column(draft_column *from, uint32_t count) {
    return (abi_column){from->encoding, count, drain(&from->cells, 1), drain(&from->ends, 4)};
}

static void send(uint32_t output) {
    draft *batch = &drafts[output];
    if (batch->count == 0) return;
    abi_timed_batch it = {output, drain_column(&batch->keys, batch->count),
                          drain_column(&batch->values, batch->count), drain(&batch->times, 8),
                          drain(&batch->partitions, 4)};
    batch->count = 0;
    if (it.times.size)
        heddle__host_emit_at(&it);
    else if (batch->is_routed)
        heddle__host_emit_to(output, COLUMN_ARGUMENTS(it.keys), COLUMN_ARGUMENTS(it.values),
                             it.partitions.data, it.partitions.size);
    else
        heddle__host_emit(output, COLUMN_ARGUMENTS(it.keys), COLUMN_ARGUMENTS(it.values));
}

void heddle__flush(void) {
    for (uint32_t output = 0; output < ports.size; output++) send(output);
}

static void push(draft_column *column, uint8_t encoding, heddle_value value) {
    column->encoding = encoding;
    heddle__encode(&column->cells, encoding, value);
    if (has_ends(encoding)) heddle__append(&column->ends, &column->cells.size, 4);
}

static void add(uint32_t output, const uint32_t *task, heddle_value key, heddle_value value) {
    abi_list name = port(output)->name;
    draft *batch = &drafts[output];
    if (batch->is_routed != (task != NULL))
        heddle__misuse("`heddle_emit_to` goes with `route = \"plugin\"`, and the output `%.*s` %s",
                       (int)name.size, (char *)name.data, task ? "has another" : "needs it");
    uint8_t keys = heddle__encoding(key, true), values = heddle__encoding(value, false);
    if (keys != batch->keys.encoding || values != batch->values.encoding ||
        has_time != (batch->times.size > 0))
        send(output);
    heddle__handled.has_effects = true;
    push(&batch->keys, keys, key);
    push(&batch->values, values, value);
    if (has_time) heddle__append(&batch->times, &current_time, 8);
    if (task) heddle__append(&batch->partitions, task, 4);
    if (batch->keys.cells.size + batch->values.cells.size + 8 * ++batch->count >= BATCH_BYTES)
        send(output);
}

void heddle_emit(heddle_value key, heddle_value value) {
    for (uint32_t output = 0; output < ports.size; output++) add(output, NULL, key, value);
}

void heddle_emit_on(uint32_t output, heddle_value key, heddle_value value) {
    add(output, NULL, key, value);
}

void heddle_emit_to(uint32_t output, uint32_t task, heddle_value key, heddle_value value) {
    add(output, &task, key, value);
}

void heddle__pass_time(const int64_t *time) {
    if ((has_time = time != NULL)) current_time = *time;
}

void heddle_set_time(int64_t time) {
    heddle__handled.has_effects = true;
    heddle__pass_time(&time);
    if (time > latest_time) latest_time = time;
}

void heddle__report_time(void) {
    if (latest_time != INT64_MIN) heddle__host_saw_time(latest_time);
    latest_time = INT64_MIN;
    has_time = false;
}
