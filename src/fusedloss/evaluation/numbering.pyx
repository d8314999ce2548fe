"""A hash table that numbers integers from 0, in the order in which they first come."""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libcpp.vector cimport vector

import numpy as np

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)

cdef enum:
    AHEAD = 16  # keys whose slots are being fetched

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15  # 2⁶⁴/φ, whose multiples spread most evenly

cdef struct Slot:
    int64_t key
    Py_ssize_t number  # −1 if the slot is free


cdef inline Slot* home(Slot* slots, int bits, int64_t key) noexcept nogil:
    return slots + ((<uint64_t>key * GOLDEN) >> (64 - bits))


cdef inline Slot* find(Slot* slots, int bits, int64_t key) noexcept nogil:
    """The key's slot, or the free one where it belongs."""
    cdef uint64_t place = home(slots, bits, key) - slots
    while slots[place].number >= 0 and slots[place].key != key:
        place = (place + 1) & ((<uint64_t>1 << bits) - 1)
    return slots + place


@cython.final
cdef class Numbering:
    cdef vector[int64_t] seen
    cdef vector[Slot] slots
    cdef int bits
    # Most keys lie close together, and for those a plain array in front of the table is quicker.
    cdef vector[int] nearby
    cdef uint64_t first_nearby

    def __cinit__(self):
        self.rehash(6)

    def __len__(self):
        return self.seen.size()

    def __reduce__(self):
        return Numbering, (), (self.keys(),)

    def __setstate__(self, state):
        self.number(*state)

    def keys(self):
        """The keys, each at its number."""
        if self.seen.empty():
            return np.empty(0, np.int64)
        return np.array(<int64_t[:self.seen.size()]>self.seen.data())

    def number(self, const int64_t[::1] keys):
        """The number of each key. A new key gets the next one."""
        result = np.empty(keys.shape[0], np.intp)
        cdef Py_ssize_t[::1] numbers = result
        cdef size_t size = keys.shape[0], i
        cdef uint64_t place
        if size > 2 * self.nearby.size():
            self.nearby.assign(size, -1)
            self.first_nearby = <uint64_t>keys[0] - size // 2
        for i in range(size):
            place = <uint64_t>keys[i] - self.first_nearby
            if place >= self.nearby.size():
                prefetch(home(self.slots.data(), self.bits, keys[min(i + AHEAD, size - 1)]))
                numbers[i] = self.look_up(keys[i])
                continue
            if self.nearby[place] < 0:
                self.nearby[place] = self.look_up(keys[i])
            numbers[i] = self.nearby[place]
        return result

    cdef inline Py_ssize_t look_up(self, int64_t key) except -1:
        cdef Slot* slot = find(self.slots.data(), self.bits, key)
        return slot.number if slot.number >= 0 else self.insert(slot, key)

    cdef Py_ssize_t insert(self, Slot* slot, int64_t key) except -1:
        self.seen.push_back(key)
        slot[0] = Slot(key, self.seen.size() - 1)
        if 3 * self.seen.size() > self.slots.size():
            self.rehash(self.bits + 1)
        return self.seen.size() - 1

    cdef int rehash(self, int bits) except -1:
        cdef size_t number
        cdef int64_t key
        self.slots.assign(<size_t>1 << bits, Slot(0, -1))
        self.bits = bits
        for number in range(self.seen.size()):
            key = self.seen[number]
            find(self.slots.data(), bits, key)[0] = Slot(key, number)
        return 0
