// From values to cells, as `docs/encodings.md` specifies.

#include "internal.h"

// A tag, and then the low `size` bytes of a number, big-endian.
static void put(buffer *to, uint8_t tag, uint64_t number, size_t size) {
    uint8_t bytes[9] = {tag};
    for (size_t at = size; at > 0; at--, number >>= 8) bytes[at] = (uint8_t)number;
    heddle__append(to, bytes, size + 1);
}

static size_t significant_bytes(uint64_t number) {
    return number ? 8 - (size_t)__builtin_clzll(number) / 8 : 0;
}

static bool is_negative(heddle_value integer) {
    return integer.type == HEDDLE_INT && integer.integer < 0;
}

static void check_depth(int depth) {
    if (depth == MOST_DEPTH) heddle__misuse("a value nests more than %d deep", MOST_DEPTH);
}

static void put_ordered(buffer *to, heddle_value key, int depth) {
    switch (key.type) {
    case HEDDLE_NONE:
        put(to, 0x01, 0, 0);
        break;
    case HEDDLE_BOOL:
        put(to, 0x02 + key.boolean, 0, 0);
        break;
    case HEDDLE_INT:
    case HEDDLE_UINT: {
        size_t size = significant_bytes(is_negative(key) ? ~key.natural | 1 : key.natural);
        put(to, is_negative(key) ? 0x18 - size : 0x18 + size, key.natural, size);
        break;
    }
    case HEDDLE_FLOAT: {
        uint64_t bits = key.real != key.real ? 0x7ff8ull << 48 : key.real == 0 ? 0 : key.natural;
        put(to, 0x28, bits >> 63 ? ~bits : bits | 1ull << 63, 8);
        break;
    }
    case HEDDLE_TEXT:
    case HEDDLE_BYTES:
        put(to, 0x30, 0, 0);
        for (const char *zero; key.size && (zero = memchr(key.data, 0, key.size));) {
            heddle__append(to, key.data, zero - key.data);
            put(to, 0, 0xff, 1);
            key = heddle_bytes(zero + 1, key.size - (zero + 1 - key.data));
        }
        heddle__append(to, key.data, key.size);
        put(to, 0, 1, 1);
        break;
    case HEDDLE_LIST:
        check_depth(depth);
        put(to, 0x40, 0, 0);
        for (size_t at = 0; at < key.size; at++) put_ordered(to, key.items[at], depth + 1);
        put(to, 0, 0, 0);
        break;
    default:
        heddle__misuse("a key cannot hold %s; use a tuple", heddle__type_name(key));
    }
}

// The tags from `first` on are for sizes of 1, 2, 4 and 8 bytes.
static void put_sized(buffer *to, uint8_t first, uint64_t number, size_t least) {
    int step = (least > 1) + (least > 2) + (least > 4);
    put(to, first + step, number, 1 << step);
}

static void put_packed(buffer *to, heddle_value value, int depth);

static void put_extension(buffer *to, heddle_value value, int depth) {
    buffer payload = {0};
    if (value.type != (value.meaning == HEDDLE_DATA_MAP ? HEDDLE_MAP : HEDDLE_TEXT))
        heddle__misuse("%s cannot have the meaning %d", heddle__type_name(value), value.meaning);
    if (value.type == HEDDLE_MAP)
        put_packed(&payload, heddle_meant(HEDDLE_PLAIN, value), depth);
    else
        heddle__append(&payload, value.data, value.size);
    if (payload.size <= 16 && __builtin_popcount(payload.size) == 1)
        put(to, 0xd4 + __builtin_ctz(payload.size), 0, 0);
    else
        put_sized(to, 0xc7, payload.size, significant_bytes(payload.size));
    put(to, value.meaning, 0, 0);
    heddle__append(to, payload.data, payload.size);
    free(payload.data);
}

static void put_packed(buffer *to, heddle_value value, int depth) {
    if (value.meaning) {
        put_extension(to, value, depth);
        return;
    }
    switch (value.type) {
    case HEDDLE_NONE:
        put(to, 0xc0, 0, 0);
        break;
    case HEDDLE_BOOL:
        put(to, 0xc2 + value.boolean, 0, 0);
        break;
    case HEDDLE_INT:
    case HEDDLE_UINT:
        if (is_negative(value) ? value.integer >= -32 : value.natural < 128)
            put(to, (uint8_t)value.natural, 0, 0);
        else if (is_negative(value))
            put_sized(to, 0xd0, value.natural, significant_bytes(~value.natural << 1));
        else
            put_sized(to, 0xcc, value.natural, significant_bytes(value.natural));
        break;
    case HEDDLE_FLOAT:
        put(to, 0xcb, value.natural, 8);
        break;
    case HEDDLE_TEXT:
    case HEDDLE_BYTES: {
        bool is_text = value.type == HEDDLE_TEXT;
        if (is_text && value.size < 32)
            put(to, 0xa0 + value.size, 0, 0);
        else
            put_sized(to, is_text ? 0xd9 : 0xc4, value.size, significant_bytes(value.size));
        heddle__append(to, value.data, value.size);
        break;
    }
    case HEDDLE_LIST:
    case HEDDLE_MAP: {
        bool is_map = value.type == HEDDLE_MAP;
        check_depth(depth);
        // These have no tag for a size of one byte.
        if (value.size < 16)
            put(to, (is_map ? 0x80 : 0x90) + value.size, 0, 0);
        else
            put_sized(to, is_map ? 0xdd : 0xdb, value.size, value.size >> 16 ? 4 : 2);
        for (size_t at = 0; at < value.size << is_map; at++)
            put_packed(to, value.items[at], depth + 1);
        break;
    }
    default:
        heddle__misuse("cannot emit %s", heddle__type_name(value));
    }
}

uint8_t heddle__encoding(heddle_value value, bool is_key) {
    if (!value.is_nullable && !value.meaning) {
        if (value.type == HEDDLE_TEXT || value.type == HEDDLE_BYTES) return BYTES;
        if (value.type == HEDDLE_NONE) return UNIT;
        if (!is_key && value.type == HEDDLE_INT) return I64;
        if (!is_key && value.type == HEDDLE_UINT) return U64;
        if (!is_key && value.type == HEDDLE_FLOAT) return F64;
    }
    return is_key ? ORDERED : MSGPACK;
}

void heddle__encode(buffer *to, uint8_t encoding, heddle_value value) {
    if (encoding == BYTES)
        heddle__append(to, value.data, value.size);
    else if (encoding == ORDERED)
        put_ordered(to, value, 0);
    else if (encoding == MSGPACK)
        put_packed(to, value, 0);
    else if (encoding != UNIT)
        heddle__append(to, &value.natural, 8);
}
