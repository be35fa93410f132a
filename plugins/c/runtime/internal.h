// The contract in the component model's canonical ABI, and what the SDK's files share.

#ifndef HEDDLE_INTERNAL_H
#define HEDDLE_INTERNAL_H

#include "../heddle.h"

#include <stdlib.h>
#include <string.h>

#define IMPORT(interface, name)                                                                    \
    __attribute__((import_module("heddle:plugin/" interface "@1.0.0"), import_name(name)))
#define EXPORT(interface, name)                                                                    \
    __attribute__((export_name("heddle:plugin/" interface "@1.0.0#" name)))

enum { UNIT, BYTES, U64, I64, F64, ORDERED, MSGPACK };
enum { MOST_DEPTH = 128 };

// A string, or a list of anything.
typedef struct {
    void *data;
    size_t size;
} abi_list;

// A `result` or an `option`, of a list or of less.
typedef struct {
    uint8_t tag;
    abi_list payload;
} abi_variant;

typedef struct {
    uint8_t encoding;
    uint32_t count;
    abi_list cells, ends;
} abi_column;

typedef struct {
    abi_list name, route;
    bool is_sorted;
    uint32_t partitions;
} abi_port;

// A column is six arguments of a call.
#define COLUMN_PARAMETERS(c)                                                                       \
    uint32_t c##_encoding, uint32_t c##_count, void *c##_cells, size_t c##_size, void *c##_ends,   \
        size_t c##_ends_size
#define COLUMN_FROM(c)                                                                             \
    ((abi_column){c##_encoding, c##_count, {c##_cells, c##_size}, {c##_ends, c##_ends_size}})
#define COLUMN_ARGUMENTS(c)                                                                        \
    (c).encoding, (c).count, (c).cells.data, (c).cells.size, (c).ends.data, (c).ends.size

typedef struct {
    uint8_t *data;
    size_t size, capacity;
} buffer;

// Allocations that are freed together.
typedef struct arena {
    struct arena *next;
    heddle_value items[];
} arena;

static inline void release(abi_list list) {
    if (list.size) free(list.data);
}

static inline bool is_named(abi_list name, const char *wanted) {
    return heddle_equals(heddle_bytes(name.data, name.size), wanted);
}

static inline bool has_ends(uint8_t encoding) { return encoding == BYTES || encoding >= ORDERED; }

// memory.c
void *heddle__resize(void *memory, size_t count, size_t each);
void heddle__append(buffer *to, const void *bytes, size_t size);
void *heddle__allocate(arena **owner, size_t count, size_t each);
void heddle__free(arena **owner);

// values.c
const char *heddle__type_name(heddle_value value);

// encode.c
uint8_t heddle__encoding(heddle_value value, bool is_key);
void heddle__encode(buffer *to, uint8_t encoding, heddle_value value);

// decode.c
heddle_value heddle__decode(const abi_column *column, uint32_t index, arena **owner);

// output.c
void heddle__open_outputs(void);
void heddle__pass_time(const int64_t *time);
void heddle__report_time(void);
void heddle__flush(void);
uint32_t heddle__find_port(abi_list ports, const char *kind, const char *name);

// config.c
void heddle__check_config(void);

// services.c
typedef struct {
    bool is_any, has_effects;
    // In the present call.
    uint32_t index;
} handled_record;
extern handled_record heddle__handled;
void heddle__report_counters(void);
// As `heddle_fatal`, for a fault of the job file or of the plugin, which any record would meet.
HEDDLE_FORMAT_(1) _Noreturn void heddle__misuse(const char *format, ...);

#endif
