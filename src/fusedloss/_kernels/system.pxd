"""What threads and recycling ask of the operating system, under one name on every platform."""

cdef extern from * nogil:
    """
    #include <chrono>
    #include <initializer_list>
    #include <thread>
    #include <time.h>
    #ifdef _WIN32
    #include <process.h>
    #else
    #include <pthread.h>
    #endif
    #ifdef __linux__
    #include <sched.h>
    #include <sys/mman.h>
    #include <sys/resource.h>
    #endif

    static inline double wall_seconds() {
        auto now = std::chrono::steady_clock::now().time_since_epoch();
        return std::chrono::duration<double>(now).count();
    }

    static inline double thread_seconds() {
    #ifdef _WIN32
        return wall_seconds();  // Windows counts a thread's time in steps of 16 ms
    #else
        timespec used;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
        return used.tv_sec + 1e-9 * used.tv_nsec;
    #endif
    }

    // Python's threads and C++'s would each take 70 MiB of addresses, for a stack and an arena.
    static inline bool start_thread(void* (*run)(void*), void* argument) {
        const unsigned stack_size = 1 << 20;
    #ifdef _WIN32
        return _beginthread((void (*)(void*))run, stack_size, argument) != (uintptr_t)-1;
    #else
        pthread_t thread;
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, stack_size);
        bool started = pthread_create(&thread, &attributes, run, argument) == 0;
        pthread_attr_destroy(&attributes);
        return started;
    #endif
    }

    static inline int allowed_processors() {
    #ifdef __linux__
        cpu_set_t allowed;
        if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
    #endif
        static const int all = std::thread::hardware_concurrency();
        return all ? all : 1;
    }

    static inline bool address_space_is_limited() {
    #ifdef __linux__
        rlimit limit;
        for (auto kind : {RLIMIT_AS, RLIMIT_DATA})
            if (getrlimit(kind, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) return true;
    #endif
        return false;
    }

    static inline bool offer_pages(void* block, size_t size) {
    #if defined(__linux__) && defined(MADV_FREE)
        return madvise(block, size, MADV_FREE) == 0;
    #else
        return false;
    #endif
    }
    """
    double wall_seconds()
    double thread_seconds()  # that the calling thread has spent on a core
    void yield_core "std::this_thread::yield"()
    bint start_thread(void* (*run)(void*) noexcept nogil, void* argument)  # never to be joined
    int allowed_processors()
    bint address_space_is_limited()
    bint offer_pages(void* block, size_t size)  # for the system to take whenever it needs them
