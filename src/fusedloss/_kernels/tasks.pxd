"""How threads share a set of tasks, whichever threads they are.

Each thread starts on a stretch of its own, which keeps fresh pages and caches to itself, and then
takes what is left of the others'. So a slow thread does less, and an absent one is not needed.
"""

from libcpp.atomic cimport atomic, memory_order_relaxed

from .float_mode cimport FloatMode, enter_default_mode, restore_mode
from .system cimport thread_seconds, wall_seconds

ctypedef void (*Task)(void* context, Py_ssize_t task, int thread) noexcept nogil

cdef struct Stretch:
    atomic[Py_ssize_t] next
    Py_ssize_t stop
    char padding[112]  # so that no two threads' counters share a cache line

cdef struct TaskSet:
    Task run
    void* context
    int threads
    Stretch* stretches  # one for each thread
    double deadline  # a thread stops after the task that passes it; 0 for none
    double seconds_per_task  # as the calling thread found; 0 if it got none


cdef inline void divide(TaskSet* tasks, Py_ssize_t count) noexcept nogil:
    cdef int thread
    for thread in range(tasks.threads):
        tasks.stretches[thread].next.store(count * thread // tasks.threads, memory_order_relaxed)
        tasks.stretches[thread].stop = count * (thread + 1) // tasks.threads


cdef inline Py_ssize_t count_left(TaskSet* tasks) noexcept nogil:
    cdef Py_ssize_t left = 0
    cdef int thread
    for thread in range(tasks.threads):
        left += max(tasks.stretches[thread].stop - tasks.stretches[thread].next.load(), 0)
    return left


cdef inline void take_part(TaskSet* tasks, int thread) noexcept nogil:
    """What each of several threads does. The calling thread is number 0, and times itself."""
    cdef double start = thread_seconds() if thread == 0 else 0
    cdef Py_ssize_t done = take_tasks(tasks, thread)
    if thread == 0:
        tasks.seconds_per_task = (thread_seconds() - start) / done if done else 0


cdef inline Py_ssize_t take_tasks(TaskSet* tasks, int thread) noexcept nogil:
    cdef FloatMode mode = enter_default_mode()
    cdef Py_ssize_t done = run_until_deadline(tasks, thread)
    restore_mode(mode)
    return done


cdef inline Py_ssize_t run_until_deadline(TaskSet* tasks, int thread) noexcept nogil:
    cdef Py_ssize_t done = 0, task
    cdef Stretch* stretch
    cdef int step
    for step in range(tasks.threads):
        stretch = tasks.stretches + (thread + step) % tasks.threads
        while stretch.next.load() < stretch.stop:  # a look, unlike a claim, writes nothing
            task = stretch.next.fetch_add(1)
            if task < stretch.stop:
                tasks.run(tasks.context, task, thread)
                done += 1
                if tasks.deadline and wall_seconds() > tasks.deadline:
                    return done
    return done
