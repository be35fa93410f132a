// Reads the vertex's `config`. It is JSON that the host wrote, so it is known to be well formed.

#include "internal.h"

IMPORT("host", "config") void heddle__host_config(abi_list *json);

static heddle_value config;
// For each of its keys.
static bool *is_read;

static void append_character(buffer *text, uint32_t code) {
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    uint8_t bytes[4];
    for (int at = more; at > 0; at--, code >>= 6) bytes[at] = 0x80 | (code & 0x3f);
    bytes[0] = more ? (0xf00 >> (more + 1) & 0xf0) | code : code;
    heddle__append(text, bytes, more + 1);
}

static uint32_t parse_code(char **json) {
    char digits[5] = {0};
    memcpy(digits, *json, 4);
    *json += 4;
    return strtoul(digits, NULL, 16);
}

static heddle_value parse_text(char **json) {
    static const char escapes[] = "b\bf\fn\nr\rt\t";
    buffer text = {0};
    for (char next; (next = *(*json)++) != '"';) {
        if (next != '\\') {
            heddle__append(&text, &next, 1);
        } else if ((next = *(*json)++) != 'u') {
            const char *escape = strchr(escapes, next);
            heddle__append(&text, escape ? escape + 1 : &next, 1);
        } else {
            uint32_t code = parse_code(json);
            if (code >> 10 == 0xd800 >> 10) {
                *json += 2;
                code = 0x10000 + ((code & 0x3ff) << 10 | (parse_code(json) & 0x3ff));
            }
            append_character(&text, code);
        }
    }
    heddle__append(&text, "", 1);
    return heddle_text((char *)text.data, text.size - 1);
}

static char peek(char **json) { return *(*json += strspn(*json, " \t\r\n,:")); }

static heddle_value parse(char **json) {
    char first = peek(json), *start = (*json)++;
    if (first == '"') return parse_text(json);
    if (first == '[' || first == '{') {
        buffer items = {0};
        while (!strchr("]}", peek(json))) {
            heddle_value item = parse(json);
            heddle__append(&items, &item, sizeof item);
        }
        ++*json;
        size_t count = items.size / sizeof(heddle_value);
        return first == '[' ? heddle_list((void *)items.data, count)
                            : heddle_map((void *)items.data, count / 2);
    }
    *json += strcspn(*json, ",]}");
    if (first == 'n') return heddle_none();
    if (first == 't' || first == 'f') return heddle_bool(first == 't');
    bool is_whole = !strchr(".eE", start[strspn(start, "-0123456789")]);
    return is_whole ? heddle_int(strtoll(start, NULL, 10)) : heddle_float(strtod(start, NULL));
}

static void load(void) {
    if (is_read) return;
    abi_list json;
    heddle__host_config(&json);
    char *start = heddle__resize(json.data, json.size + 1, 1), *rest = start;
    start[json.size] = 0;
    config = parse(&rest);
    free(start);
    is_read = memset(heddle__resize(NULL, config.size, 1), 0, config.size);
}

heddle_value heddle_config(const char *name) {
    load();
    for (size_t at = 0; at < config.size; at++) {
        if (heddle_equals(config.items[2 * at], name)) {
            is_read[at] = true;
            return config.items[2 * at + 1];
        }
    }
    return heddle_none();
}

static heddle_value like(const char *name, heddle_value otherwise) {
    heddle_value found = heddle_config(name);
    if (found.type == HEDDLE_INT && otherwise.type == HEDDLE_FLOAT)
        return heddle_float(heddle_as_float(found));
    if (found.type != HEDDLE_NONE && found.type != otherwise.type)
        heddle__misuse("the `config` in the job file is wrong at `%s`: found %s, not %s", name,
                       heddle__type_name(found), heddle__type_name(otherwise));
    return found.type == HEDDLE_NONE ? otherwise : found;
}

int64_t heddle_config_int(const char *name, int64_t otherwise) {
    return like(name, heddle_int(otherwise)).integer;
}

double heddle_config_float(const char *name, double otherwise) {
    return like(name, heddle_float(otherwise)).real;
}

bool heddle_config_bool(const char *name, bool otherwise) {
    return like(name, heddle_bool(otherwise)).boolean;
}

const char *heddle_config_string(const char *name, const char *otherwise) {
    return like(name, heddle_text(otherwise, 0)).data;
}

void heddle__check_config(void) {
    load();
    for (size_t at = 0; at < config.size; at++)
        if (!is_read[at])
            heddle__misuse("the `config` in the job file is wrong: the plugin has no key `%s`; "
                           "check its spelling",
                           config.items[2 * at].data);
}
