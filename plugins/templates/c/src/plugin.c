// Counts words. `job.toml` joins the two processors.

#include <ctype.h>
#include <heddle.h>

static int64_t min_length;

static void open_split(void) { min_length = heddle_config_int("min_length", 1); }

static void split(const heddle_record *record) {
    heddle_value line = heddle_as_text(record->value);
    for (size_t start = 0, end = 0; start < line.size; start = ++end) {
        while (end < line.size && !isspace((unsigned char)line.data[end])) end++;
        size_t length = end - start;
        if (length == 0) continue;
        if (length >= min_length)
            heddle_emit(heddle_bytes(line.data + start, length), heddle_int(1));
        else
            heddle_count("short words", 1);
    }
}

static void count(heddle_value word, heddle_group *counts) {
    int64_t total = 0;
    for (heddle_value each; heddle_next(counts, &each);) total += heddle_as_int(each);
    heddle_emit(word, heddle_int(total));
}

HEDDLE_PLUGIN({.name = "split", .open = open_split, .record = split},
              {.name = "count", .group = count})
