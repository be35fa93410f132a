// Counters, the log, facts, side files and failing.

#include "internal.h"

#include <stdarg.h>
#include <stdio.h>

enum { MESSAGE_BYTES = 8 << 10, READ_BYTES = 1 << 20, MOST_COUNTERS = 256 };
enum { INFO = 1, WARNING = 2 };

typedef struct {
    uint8_t is_some;
    uint64_t size;
} abi_size;

IMPORT("host", "log") void heddle__host_log(uint32_t level, const char *, size_t);
IMPORT("host", "count") void heddle__host_count(const char *, size_t, int64_t amount);
IMPORT("host", "fact") void heddle__host_fact(const char *, size_t, abi_variant *);
IMPORT("host", "side-file-size") void heddle__host_side_file_size(const char *, size_t, abi_size *);
IMPORT("host", "read-side-file")
void heddle__host_read_side_file(const char *, size_t, uint64_t offset, uint32_t, abi_variant *);
IMPORT("host", "panicked") void heddle__host_panicked(const char *, size_t);
IMPORT("host", "mark-fatal") void heddle__host_mark_fatal(void);
IMPORT("failures", "blame") void heddle__host_blame(uint32_t index);
IMPORT("failures", "absolve") void heddle__host_absolve(void);
IMPORT("failures", "reject") uint32_t heddle__host_reject(uint32_t index, const char *, size_t);

handled_record heddle__handled;

static char message[MESSAGE_BYTES];

static struct {
    char *name;
    int64_t amount;
} counters[MOST_COUNTERS];
static size_t counter_count;

// The size of the UTF-8 character that `text` starts with, or 0 if it starts with none.
static size_t character_size(const uint8_t *text) {
    uint8_t first = text[0];
    if (first < 0x80) return 1;
    if (first < 0xc2 || first > 0xf4) return 0;
    if (text[1] < (first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80)) return 0;
    if (text[1] > (first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf)) return 0;
    size_t size = 2 + (first >= 0xe0) + (first >= 0xf0);
    for (size_t at = 2; at < size; at++)
        if (text[at] >> 6 != 2) return 0;
    return size;
}

// Fills `message`, and returns its size. The host would refuse bytes that are not UTF-8.
static size_t compose(const char *format, va_list arguments) {
    vsnprintf(message, sizeof message, format, arguments);
    size_t at = 0;
    while (message[at]) {
        if (character_size((uint8_t *)message + at) == 0) message[at] = '?';
        at += character_size((uint8_t *)message + at);
    }
    return at;
}

#define COMPOSE(format)                                                                            \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    size_t size = compose(format, arguments);                                                      \
    va_end(arguments)

void heddle_info(const char *format, ...) {
    COMPOSE(format);
    heddle__host_log(INFO, message, size);
}

void heddle_warn(const char *format, ...) {
    COMPOSE(format);
    heddle__host_log(WARNING, message, size);
}

static _Noreturn void stop(size_t size) {
    if (heddle__handled.is_any) heddle__host_blame(heddle__handled.index);
    heddle__host_panicked(message, size);
    __builtin_trap();
}

void heddle_reject(const char *format, ...) {
    COMPOSE(format);
    handled_record it = heddle__handled;
    if (!it.is_any || it.has_effects || !heddle__host_reject(it.index, message, size)) stop(size);
}

void heddle_fail(const char *format, ...) {
    COMPOSE(format);
    stop(size);
}

void heddle_fatal(const char *format, ...) {
    COMPOSE(format);
    heddle__host_mark_fatal();
    stop(size);
}

void heddle__misuse(const char *format, ...) {
    COMPOSE(format);
    heddle__host_mark_fatal();
    heddle__host_absolve();
    stop(size);
}

void heddle_count(const char *name, int64_t amount) {
    size_t at = 0;
    while (at < counter_count && strcmp(counters[at].name, name) != 0) at++;
    if (at == MOST_COUNTERS) heddle__misuse("a task has at most %d counters", MOST_COUNTERS);
    if (at == counter_count)
        counters[counter_count++].name = strcpy(heddle__resize(NULL, strlen(name) + 1, 1), name);
    if (__builtin_add_overflow(counters[at].amount, amount, &counters[at].amount))
        heddle__misuse("the counter `%s` overflows", name);
}

void heddle__report_counters(void) {
    for (size_t at = 0; at < counter_count; at++) {
        heddle__host_count(counters[at].name, strlen(counters[at].name), counters[at].amount);
        counters[at].amount = 0;
    }
}

char *heddle_fact(const char *name) {
    abi_variant found;
    heddle__host_fact(name, strlen(name), &found);
    if (!found.tag) return NULL;
    char *text = heddle__resize(NULL, found.payload.size + 1, 1);
    memcpy(text, found.payload.data, found.payload.size);
    text[found.payload.size] = 0;
    release(found.payload);
    return text;
}

char *heddle_side_file(const char *name, size_t *size) {
    abi_size found;
    heddle__host_side_file_size(name, strlen(name), &found);
    if (!found.is_some)
        heddle__misuse("the job has no side file named `%s`; list it under `files` in the job file",
                       name);
    buffer contents = {heddle__resize(NULL, found.size + 1, 1), 0, found.size + 1};
    abi_variant read;
    do {
        heddle__host_read_side_file(name, strlen(name), contents.size, READ_BYTES, &read);
        if (read.tag) heddle_fail("%.*s", (int)read.payload.size, (char *)read.payload.data);
        heddle__append(&contents, read.payload.data, read.payload.size);
        release(read.payload);
    } while (read.payload.size > 0);
    if (size) *size = contents.size;
    heddle__append(&contents, "", 1);
    return (char *)contents.data;
}
