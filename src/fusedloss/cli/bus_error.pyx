"""Reading a map past the end of its file raises SIGBUS, which no Python handler can survive."""

from contextlib import contextmanager

cdef extern from *:
    """
    #ifdef _WIN32  // which does not let a mapped file shrink
    static void catch_bus_error(const char*) {}
    static void release_bus_error() {}
    #else
    #include <atomic>
    #include <signal.h>
    #include <string.h>
    #include <unistd.h>

    static const char* last_words;
    static struct sigaction previous;

    static void on_bus_error(int) {
        static std::atomic_flag is_said = ATOMIC_FLAG_INIT;
        while (is_said.test_and_set()) pause();  // several threads may fault at once
        (void)!write(STDERR_FILENO, last_words, strlen(last_words));
        _exit(1);
    }
    static void catch_bus_error(const char* message) {
        struct sigaction action = {};
        action.sa_handler = on_bus_error;
        last_words = message;
        sigaction(SIGBUS, &action, &previous);
    }
    static void release_bus_error() { sigaction(SIGBUS, &previous, nullptr); }
    #endif
    """
    void catch_bus_error(const char* message)
    void release_bus_error()


@contextmanager
def exit_on_bus_error(bytes message):
    """Meanwhile, SIGBUS writes the message to standard error and ends the process with status 1."""
    catch_bus_error(message)
    try:
        yield
    finally:
        release_bus_error()
