// Write Heddle processors in C. A plugin is the C files under `src`, one of which lists what it
// offers:
//
//     static void measure(const heddle_record *line) {
//         heddle_emit(line->value, heddle_int(line->value.size));
//     }
//
//     HEDDLE_PLUGIN({.name = "measure", .record = measure})
//
// Each task attempt has a fresh instance, so a processor keeps what it needs in static variables.
// No function returns an error: one that cannot do its work fails the attempt, and says why.

#ifndef HEDDLE_H
#define HEDDLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HEDDLE_FORMAT_(at) __attribute__((format(printf, at, at + 1)))

// Keys and values

typedef enum {
    HEDDLE_NONE,
    HEDDLE_BOOL,
    HEDDLE_INT,
    HEDDLE_UINT,
    HEDDLE_FLOAT,
    HEDDLE_TEXT,
    HEDDLE_BYTES,
    HEDDLE_LIST,
    HEDDLE_MAP,
} heddle_type;

// What a row's text stands for, or that a map's keys are data and not the names of fields.
typedef enum {
    HEDDLE_PLAIN,
    HEDDLE_DECIMAL,
    HEDDLE_DATE,
    HEDDLE_TIME,
    HEDDLE_TIMESTAMP,
    HEDDLE_DATA_MAP,
} heddle_meaning;

// It borrows what it points to. One that the SDK hands over lasts until that callback returns.
typedef struct heddle_value {
    heddle_type type;
    // See `heddle_nullable`.
    bool is_nullable;
    // A `heddle_meaning`.
    uint8_t meaning;
    // The bytes of text, the items of a list, or the entries of a map.
    size_t size;
    union {
        bool boolean;
        int64_t integer;
        uint64_t natural;
        double real;
        // For text and bytes. No zero ends it, so print it with "%.*s".
        const char *data;
        // For a list. A map has a key and then a value for each entry.
        const struct heddle_value *items;
    };
} heddle_value;

static inline heddle_value heddle_none(void) { return (heddle_value){.type = HEDDLE_NONE}; }

static inline heddle_value heddle_bool(bool boolean) {
    return (heddle_value){.type = HEDDLE_BOOL, .boolean = boolean};
}

static inline heddle_value heddle_int(int64_t integer) {
    return (heddle_value){.type = HEDDLE_INT, .integer = integer};
}

static inline heddle_value heddle_uint(uint64_t natural) {
    return (heddle_value){.type = HEDDLE_UINT, .natural = natural};
}

static inline heddle_value heddle_float(double real) {
    return (heddle_value){.type = HEDDLE_FLOAT, .real = real};
}

// It must be UTF-8.
static inline heddle_value heddle_text(const char *data, size_t size) {
    return (heddle_value){.type = HEDDLE_TEXT, .size = size, .data = data};
}

static inline heddle_value heddle_string(const char *terminated) {
    return heddle_text(terminated, __builtin_strlen(terminated));
}

static inline heddle_value heddle_bytes(const void *data, size_t size) {
    return (heddle_value){.type = HEDDLE_BYTES, .size = size, .data = (const char *)data};
}

static inline heddle_value heddle_list(const heddle_value *items, size_t count) {
    return (heddle_value){.type = HEDDLE_LIST, .size = count, .items = items};
}

// `items` has a key and then a value for each entry. A map cannot be in a record's key.
static inline heddle_value heddle_map(const heddle_value *items, size_t entries) {
    return (heddle_value){.type = HEDDLE_MAP, .size = entries, .items = items};
}

// Marks a key or value that may be none, or of several types, on one edge, like Rust's `Option`.
static inline heddle_value heddle_nullable(heddle_value value) {
    value.is_nullable = true;
    return value;
}

// heddle_meant(HEDDLE_DATE, heddle_string("2026-03-01"))
static inline heddle_value heddle_meant(heddle_meaning meaning, heddle_value value) {
    value.meaning = (uint8_t)meaning;
    return value;
}

#define HEDDLE_ITEMS_(...) ((const heddle_value[]){__VA_ARGS__})
#define HEDDLE_COUNT_(...) (sizeof HEDDLE_ITEMS_(__VA_ARGS__) / sizeof(heddle_value))
// A tuple: HEDDLE_TUPLE(heddle_string("a"), heddle_int(1))
#define HEDDLE_TUPLE(...) heddle_list(HEDDLE_ITEMS_(__VA_ARGS__), HEDDLE_COUNT_(__VA_ARGS__))
// A struct or row: HEDDLE_ROW(heddle_string("count"), heddle_int(1))
#define HEDDLE_ROW(...) heddle_map(HEDDLE_ITEMS_(__VA_ARGS__), HEDDLE_COUNT_(__VA_ARGS__) / 2)

// Each of these fails the job if the value is of another type, or lacks what is asked for.
int64_t heddle_as_int(heddle_value value);
double heddle_as_float(heddle_value value);
// Text or bytes, as it is.
heddle_value heddle_as_text(heddle_value value);
heddle_value heddle_item(heddle_value list, size_t index);
heddle_value heddle_field(heddle_value map, const char *name);

// A row of a CSV, JSON Lines or Parquet file is a map. These parse a cell that is text.
int64_t heddle_field_int(heddle_value row, const char *name);
double heddle_field_float(heddle_value row, const char *name);
// False for a null, an empty cell and a missing column.
bool heddle_has_field(heddle_value row, const char *name);

// Whether it is text or bytes, and these.
bool heddle_equals(heddle_value value, const char *terminated);

// Processors

// A line of a file is a value of bytes, with no key.
typedef struct {
    heddle_value key, value;
    // See `heddle_input`.
    uint32_t input;
    // Only a pipelined edge carries event times, in milliseconds since 1970.
    bool has_time;
    int64_t time;
} heddle_record;

// One key's values from every sorted input.
typedef struct heddle_group heddle_group;

// All but the name may be left out. The order of calls is `open`, then `record` for each unsorted
// input in turn (broadcasts first), then `group` for each key of the sorted inputs, then `close`.
typedef struct {
    const char *name;
    void (*open)(void);
    void (*record)(const heddle_record *record);
    // Having it gets the vertex's edges sorted. Without it, sorted records go to `record`.
    void (*group)(heddle_value key, heddle_group *values);
    void (*close)(void);
    // Promises that the processor keeps nothing between records, which streaming jobs need.
    bool streams;
} heddle_processor;

extern const heddle_processor heddle_processors_[];

#define HEDDLE_PLUGIN(...) const heddle_processor heddle_processors_[] = {__VA_ARGS__, {0}};

// Each gives the next value, in no particular order, or false at the end. Values are streamed, so
// one lasts only until the next is read from the same input.
bool heddle_next(heddle_group *values, heddle_value *value);
bool heddle_next_from(heddle_group *values, uint32_t input, heddle_value *value);

// The number of the input, or the output, that the job file gives this name.
uint32_t heddle_input(const char *name);
uint32_t heddle_output(const char *name);

// Copies a record to every output. An edge carries one type of key and one type of value.
void heddle_emit(heddle_value key, heddle_value value);
void heddle_emit_on(uint32_t output, heddle_value key, heddle_value value);
// For an edge with `route = "plugin"`. `task` is below `heddle_partitions(output)`.
void heddle_emit_to(uint32_t output, uint32_t task, heddle_value key, heddle_value value);
uint32_t heddle_partitions(uint32_t output);

// Gives an event time to what is emitted until the callback returns, in place of the record's own.
void heddle_set_time(int64_t time);

// Config, counters, the log and side files

// Each reads a key of the vertex's `config`, and gives `otherwise` if it is absent. Call them in
// `open`: a key that has not been read by then fails the job, as does one of another type.
int64_t heddle_config_int(const char *name, int64_t otherwise);
double heddle_config_float(const char *name, double otherwise);
bool heddle_config_bool(const char *name, bool otherwise);
const char *heddle_config_string(const char *name, const char *otherwise);
// Of any type, or none. It lasts for the attempt, and a zero ends each text in it.
heddle_value heddle_config(const char *name);

void heddle_count(const char *name, int64_t amount);

// `printf` and `fprintf(stderr, ...)` reach the job's log too.
HEDDLE_FORMAT_(1) void heddle_info(const char *format, ...);
HEDDLE_FORMAT_(1) void heddle_warn(const char *format, ...);

// A fact that `world.wit` lists, such as "task" or "parallelism", or NULL. The caller frees it.
char *heddle_fact(const char *name);

// All of a file listed under `files` in the job file, with a zero after it. The caller frees it.
char *heddle_side_file(const char *name, size_t *size);

// Sends the record, or key, that is being handled to the vertex's `dead_letter`, and returns. The
// callback must then return too. With no `dead_letter`, once the record has emitted anything, or
// for a key unless the processor `streams`, it is `heddle_fail`, after which the task has to start
// again without the record.
HEDDLE_FORMAT_(1) void heddle_reject(const char *format, ...);

// Fails the attempt. The task is tried again, up to the vertex's `max_attempts`.
HEDDLE_FORMAT_(1) _Noreturn void heddle_fail(const char *format, ...);
// Fails the job, when trying again cannot help.
HEDDLE_FORMAT_(1) _Noreturn void heddle_fatal(const char *format, ...);

#endif
