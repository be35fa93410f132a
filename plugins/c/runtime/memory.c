// Allocation that fails the attempt when it cannot be had.

#include "internal.h"

static size_t bytes_of(size_t count, size_t each, size_t more) {
    size_t bytes;
    if (__builtin_mul_overflow(count, each, &bytes) || __builtin_add_overflow(bytes, more, &bytes))
        heddle_fail("out of memory");
    return bytes;
}

void *heddle__resize(void *memory, size_t count, size_t each) {
    memory = realloc(memory, bytes_of(count, each, count == 0));
    if (!memory) heddle_fail("out of memory");
    return memory;
}

// The host calls it for room for what it hands over.
__attribute__((export_name("cabi_realloc"))) void *heddle__give_room(void *memory, size_t before,
                                                                    size_t align, size_t size) {
    return size ? heddle__resize(before ? memory : NULL, size, 1) : (void *)align;
}

void heddle__append(buffer *to, const void *bytes, size_t size) {
    if (size == 0) return;
    if (size > to->capacity - to->size) {
        to->capacity = bytes_of(to->size, 2, size);
        to->data = heddle__resize(to->data, to->capacity, 1);
    }
    memcpy(to->data + to->size, bytes, size);
    to->size += size;
}

void *heddle__allocate(arena **owner, size_t count, size_t each) {
    arena *block = heddle__resize(NULL, bytes_of(count, each, sizeof(arena)), 1);
    block->next = *owner;
    *owner = block;
    return block->items;
}

void heddle__free(arena **owner) {
    for (arena *block; (block = *owner); free(block)) *owner = block->next;
}
