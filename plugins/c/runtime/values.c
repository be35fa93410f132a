// Reads a value as the type that the plugin expects.

#include "internal.h"

#include <errno.h>

enum { NUMBER_BYTES = 400, SHOWN_BYTES = 100 };

const char *heddle__type_name(heddle_value value) {
    static const char *const names[] = {"nothing", "a boolean", "an integer", "an integer",
                                        "a float", "text",      "bytes",      "a list",
                                        "a map"};
    return (size_t)value.type <= HEDDLE_MAP ? names[value.type] : "no `heddle_value`";
}

static _Noreturn void refuse(heddle_value value, const char *wanted) {
    if (value.type == HEDDLE_NONE && value.is_nullable)
        heddle_fatal("cannot read a null as %s", wanted);
    heddle__misuse("cannot read %s as %s; read it as the type that it was written as",
                   heddle__type_name(value), wanted);
}

static bool is_text(heddle_value value) {
    return value.type == HEDDLE_TEXT || value.type == HEDDLE_BYTES;
}

int64_t heddle_as_int(heddle_value value) {
    if (value.type == HEDDLE_UINT && value.natural > INT64_MAX)
        heddle_fatal("%llu is too large for an `int64_t`", (unsigned long long)value.natural);
    if (value.type != HEDDLE_INT && value.type != HEDDLE_UINT) refuse(value, "an integer");
    return value.integer;
}

double heddle_as_float(heddle_value value) {
    if (value.type == HEDDLE_INT) return (double)value.integer;
    if (value.type == HEDDLE_UINT) return (double)value.natural;
    if (value.type != HEDDLE_FLOAT) refuse(value, "a number");
    return value.real;
}

heddle_value heddle_as_text(heddle_value value) {
    if (!is_text(value)) refuse(value, "text");
    return value;
}

heddle_value heddle_item(heddle_value list, size_t index) {
    if (list.type != HEDDLE_LIST) refuse(list, "a list");
    if (index >= list.size) heddle_fatal("a list of %zu has no item %zu", list.size, index);
    return list.items[index];
}

static const heddle_value *find(heddle_value map, const char *name) {
    if (map.type != HEDDLE_MAP) refuse(map, "a map or row");
    for (size_t at = 0; at < map.size; at++)
        if (heddle_equals(map.items[2 * at], name)) return &map.items[2 * at + 1];
    return NULL;
}

heddle_value heddle_field(heddle_value map, const char *name) {
    const heddle_value *found = find(map, name);
    if (!found) heddle_fatal("the value has no field `%s`", name);
    return *found;
}

bool heddle_has_field(heddle_value row, const char *name) {
    const heddle_value *found = find(row, name);
    return found && found->type != HEDDLE_NONE && !heddle_equals(*found, "");
}

static heddle_value number_in(heddle_value row, const char *name, bool is_whole) {
    const char *wanted = is_whole ? "a whole number" : "a number";
    heddle_value cell = heddle_field(row, name);
    if (cell.type == HEDDLE_INT || cell.type == HEDDLE_UINT) return cell;
    if (cell.type == HEDDLE_FLOAT && !is_whole) return cell;
    if (!is_text(cell))
        heddle_fatal("the field `%s` is %s, not %s", name, heddle__type_name(cell), wanted);
    if (cell.size < NUMBER_BYTES) {
        char text[NUMBER_BYTES], *end;
        memcpy(text, cell.data, cell.size);
        text[cell.size] = errno = 0;
        heddle_value number =
            is_whole ? heddle_int(strtoll(text, &end, 10)) : heddle_float(strtod(text, &end));
        bool is_all = end > text && end + strspn(end, " \t\r\n") == text + cell.size;
        if (is_all && !(is_whole && errno) && !strpbrk(text, "xX")) return number;
    }
    int shown = cell.size < SHOWN_BYTES ? cell.size : SHOWN_BYTES;
    heddle_fatal("the field `%s` is \"%.*s\", not %s", name, shown, cell.data, wanted);
}

int64_t heddle_field_int(heddle_value row, const char *name) {
    return heddle_as_int(number_in(row, name, true));
}

double heddle_field_float(heddle_value row, const char *name) {
    return heddle_as_float(number_in(row, name, false));
}

bool heddle_equals(heddle_value value, const char *terminated) {
    return is_text(value) && value.size == strlen(terminated) &&
           memcmp(value.data, terminated, value.size) == 0;
}
