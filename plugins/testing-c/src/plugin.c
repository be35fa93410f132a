// Guests for the tests of the C SDK. The cases in `tests` say what each must do.

#include <heddle.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void echo(const heddle_record *record) { heddle_emit(record->key, record->value); }

static void total(heddle_value key, heddle_group *numbers) {
    int64_t sum = 0;
    for (heddle_value each; heddle_next(numbers, &each);) sum += heddle_as_int(each);
    heddle_emit(key, heddle_int(sum));
}

static void draw(const heddle_record *line) {
    printf("printed %.*s\n", (int)line->value.size, line->value.data);
    heddle_warn("logged %.*s\xff", (int)line->value.size, line->value.data);
    heddle_emit(heddle_none(), heddle_uint(arc4random()));
}

static void orders(const heddle_record *record) {
    heddle_value row = record->value, day = heddle_meant(HEDDLE_DATE, heddle_field(row, "day"));
    double cost = (double)heddle_field_int(row, "count") * heddle_field_float(row, "price");
    heddle_emit(HEDDLE_TUPLE(day, heddle_field(row, "code")),
                HEDDLE_ROW(heddle_string("cost"), heddle_float(cost), heddle_string("discounted"),
                           heddle_bool(heddle_has_field(row, "discount"))));
}

static void open_inverse(void) { heddle_config_int("most", 0); }

// Copies a line, so that a zero ends it.
static const char *terminated(heddle_value line) {
    static char text[100];
    snprintf(text, sizeof text, "%.*s", (int)line.size, line.data);
    return text;
}

static void inverse(const heddle_record *line) {
    int number = atoi(terminated(line->value));
    if (number == 0) heddle_fail("cannot invert %d", number);
    heddle_emit(line->value, heddle_float(1.0 / number));
}

static void fussy(const heddle_record *line) {
    if (heddle_equals(line->value, "early")) {
        heddle_reject("too early");
    } else if (heddle_equals(line->value, "changing")) {
        __builtin_trap();
    } else {
        heddle_emit(heddle_none(), line->value);
        if (heddle_equals(line->value, "late")) heddle_reject("too late");
    }
}

static int64_t counted;

static void count_one(const heddle_record *record) {
    if (strstr(terminated(record->value), "error")) heddle_reject("it tastes bad");
    else counted++;
}

static void count_all(heddle_value key, heddle_group *values) {
    (void)key;
    for (heddle_value each; heddle_next(values, &each); counted++) {
        if (strstr(terminated(each), "error")) {
            heddle_reject("it tastes bad");
            return;
        }
    }
}

static void emit_count(void) { heddle_emit(heddle_string("total"), heddle_int(counted)); }

static void blunder(const heddle_record *line) {
    if (heddle_equals(line->value, "file")) heddle_side_file("unlisted", NULL);
    if (heddle_equals(line->value, "number")) heddle_as_int(line->value);
    if (heddle_equals(line->value, "output")) heddle_output("unlisted");
}

static void show_config(void) { heddle_emit(heddle_none(), heddle_config("any")); }

static char mark;

static void open_join(void) {
    char *text = heddle_side_file("mark", NULL);
    mark = text[0];
    free(text);
}

static void join(heddle_value key, heddle_group *group) {
    heddle_value name, amount;
    char marked[100];
    bool has_name = heddle_next_from(group, heddle_input("names"), &name);
    if (has_name) snprintf(marked, sizeof marked, "%s%c", terminated(heddle_as_text(name)), mark);
    while (heddle_next_from(group, heddle_input("amounts"), &amount))
        heddle_emit_on(heddle_output(has_name ? "output" : "alone"),
                       has_name ? heddle_string(marked) : key, amount);
}

static void stamp(const heddle_record *line) {
    long long time, amount;
    char key[100];
    if (sscanf(terminated(line->value), "%lld %99s %lld", &time, key, &amount) != 3)
        heddle_fatal("expected a time, a key and an amount");
    heddle_set_time(time);
    heddle_emit(heddle_string(key), heddle_int(amount));
}

static void scatter(const heddle_record *line) {
    uint32_t task = (uint32_t)atoi(terminated(line->value)) % heddle_partitions(0);
    heddle_emit_to(0, task, heddle_none(), line->value);
}

// It promises to keep nothing, and does not.
static void forgetful(const heddle_record *record) {
    static int64_t seen;
    heddle_emit(record->key, heddle_int(++seen));
}

HEDDLE_PLUGIN({.name = "echo", .record = echo, .streams = true},
              {.name = "total", .group = total},
              {.name = "draw", .record = draw},
              {.name = "orders", .record = orders},
              {.name = "rows", .record = echo},
              {.name = "inverse", .open = open_inverse, .record = inverse},
              {.name = "fussy", .record = fussy},
              {.name = "adder", .record = count_one, .close = emit_count},
              {.name = "group_adder", .group = count_all, .close = emit_count},
              {.name = "blunder", .record = blunder},
              {.name = "show_config", .open = show_config, .record = echo},
              {.name = "join", .open = open_join, .group = join},
              {.name = "stamp", .record = stamp, .streams = true},
              {.name = "scatter", .record = scatter},
              {.name = "forgetful", .record = forgetful, .streams = true})
