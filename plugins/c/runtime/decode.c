// From cells to values, as `docs/encodings.md` specifies.

#include "internal.h"

typedef struct {
    const uint8_t *at, *end;
    arena **owner;
} reader;

static void require(bool is_sound) {
    if (!is_sound) heddle_fatal("a key or value does not follow its encoding, or nests too deep");
}

static const uint8_t *take(reader *from, uint64_t size) {
    require(size <= (size_t)(from->end - from->at));
    from->at += size;
    return from->at - size;
}

// Big-endian, shifted in below `number`.
static uint64_t take_number(reader *from, size_t size, uint64_t number) {
    for (const uint8_t *byte = take(from, size); size > 0; size--) number = number << 8 | *byte++;
    return number;
}

// Every integer that fits is signed, so that a plugin need not look at two types.
static heddle_value natural(uint64_t number) {
    return number > INT64_MAX ? heddle_uint(number) : heddle_int((int64_t)number);
}

static heddle_value float_of(uint64_t bits) {
    return (heddle_value){.type = HEDDLE_FLOAT, .natural = bits};
}

static heddle_value take_escaped(reader *from) {
    const uint8_t *start = from->at;
    size_t size = 0;
    for (; *take(from, 1) != 0 || *take(from, 1) != 1; size++) {}
    if (size + 2 == (size_t)(from->at - start)) return heddle_bytes(start, size);
    uint8_t *plain = heddle__allocate(from->owner, size, 1);
    for (size_t at = 0; at < size; at++) start += (plain[at] = *start) ? 1 : 2;
    return heddle_bytes(plain, size);
}

static heddle_value take_ordered(reader *from, int depth) {
    uint8_t tag = *take(from, 1);
    if (tag == 0x01) return heddle_none();
    if (tag == 0x02 || tag == 0x03) return heddle_bool(tag == 0x03);
    if (tag >= 0x10 && tag < 0x18) return heddle_int(take_number(from, 0x18 - tag, UINT64_MAX));
    if (tag >= 0x18 && tag <= 0x20) return natural(take_number(from, tag - 0x18, 0));
    if (tag == 0x28) {
        uint64_t bits = take_number(from, 8, 0);
        return float_of(bits >> 63 ? bits ^ 1ull << 63 : ~bits);
    }
    if (tag == 0x30) return take_escaped(from);
    require(tag == 0x40 && depth < MOST_DEPTH);
    size_t count = 0, capacity = 4;
    heddle_value *items = heddle__allocate(from->owner, capacity, sizeof *items);
    while (from->at == from->end || *from->at != 0) {
        if (count == capacity) {
            void *larger = heddle__allocate(from->owner, capacity *= 2, sizeof *items);
            items = memcpy(larger, items, count * sizeof *items);
        }
        items[count++] = take_ordered(from, depth + 1);
    }
    take(from, 1);
    return heddle_list(items, count);
}

static heddle_value take_packed(reader *from, int depth);

static heddle_value take_sized(reader *from, heddle_type type, uint64_t size, int depth) {
    heddle_value value = {.type = type, .size = size};
    if (type == HEDDLE_TEXT || type == HEDDLE_BYTES) {
        value.data = (const char *)take(from, size);
        return value;
    }
    uint64_t count = size << (type == HEDDLE_MAP);
    require(depth < MOST_DEPTH && count <= (size_t)(from->end - from->at));
    heddle_value *items = heddle__allocate(from->owner, count, sizeof *items);
    for (size_t at = 0; at < count; at++) items[at] = take_packed(from, depth + 1);
    value.items = items;
    return value;
}

static heddle_value take_extension(reader *from, uint64_t size, int depth) {
    uint8_t meaning = *take(from, 1);
    require(meaning >= HEDDLE_DECIMAL && meaning <= HEDDLE_DATA_MAP && depth < MOST_DEPTH);
    return heddle_meant(meaning, meaning == HEDDLE_DATA_MAP
                                     ? take_packed(from, depth + 1)
                                     : take_sized(from, HEDDLE_TEXT, size, depth));
}

static heddle_value take_packed(reader *from, int depth) {
    uint8_t tag = *take(from, 1);
    if (tag < 0x80 || tag >= 0xe0) return heddle_int((int8_t)tag);
    if (tag < 0xa0) return take_sized(from, tag < 0x90 ? HEDDLE_MAP : HEDDLE_LIST, tag & 15, depth);
    if (tag < 0xc0) return take_sized(from, HEDDLE_TEXT, tag & 31, depth);
    if (tag == 0xc0) return heddle_none();
    if (tag == 0xc2 || tag == 0xc3) return heddle_bool(tag == 0xc3);
    if (tag >= 0xc4 && tag <= 0xc6)
        return take_sized(from, HEDDLE_BYTES, take_number(from, 1 << (tag - 0xc4), 0), depth);
    if (tag >= 0xc7 && tag <= 0xc9)
        return take_extension(from, take_number(from, 1 << (tag - 0xc7), 0), depth);
    if (tag >= 0xd4 && tag <= 0xd8) return take_extension(from, 1 << (tag - 0xd4), depth);
    if (tag == 0xca) {
        union {
            uint32_t bits;
            float real;
        } single = {take_number(from, 4, 0)};
        return heddle_float(single.real);
    }
    if (tag == 0xcb) return float_of(take_number(from, 8, 0));
    if (tag >= 0xcc && tag <= 0xcf) return natural(take_number(from, 1 << (tag - 0xcc), 0));
    if (tag >= 0xd0 && tag <= 0xd3) {
        int64_t first = (int8_t)*take(from, 1);
        return heddle_int(take_number(from, (1 << (tag - 0xd0)) - 1, first));
    }
    require(tag >= 0xd9);
    if (tag <= 0xdb)
        return take_sized(from, HEDDLE_TEXT, take_number(from, 1 << (tag - 0xd9), 0), depth);
    uint64_t size = take_number(from, 2 << (tag & 1), 0);
    return take_sized(from, tag < 0xde ? HEDDLE_LIST : HEDDLE_MAP, size, depth);
}

heddle_value heddle__decode(const abi_column *column, uint32_t index, arena **owner) {
    const uint8_t *cells = column->cells.data, encoding = column->encoding;
    if (encoding == UNIT) return heddle_none();
    if (!has_ends(encoding)) {
        static const heddle_type types[] = {HEDDLE_UINT, HEDDLE_INT, HEDDLE_FLOAT};
        heddle_value number = {.type = types[encoding - U64]};
        memcpy(&number.natural, cells + 8 * index, 8);
        return number;
    }
    const uint32_t *ends = column->ends.data;
    reader from = {cells + (index ? ends[index - 1] : 0), cells + ends[index], owner};
    if (encoding == BYTES) return heddle_bytes(from.at, from.end - from.at);
    if (encoding > MSGPACK) heddle__misuse("this SDK does not know the encoding %d", encoding);
    heddle_value value = encoding == ORDERED ? take_ordered(&from, 0) : take_packed(&from, 0);
    require(from.at == from.end);
    // So that it keeps its encoding if it is passed on.
    value.is_nullable = heddle__encoding(value, encoding == ORDERED) != encoding;
    return value;
}
