/* status.h: how a call fails. It returns a code, and leaves a message for the user that names
 * the value at fault and the remedy. Each thread has one message, kept until its next failure. */
#ifndef BASE_STATUS_H
#define BASE_STATUS_H

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

typedef enum {
    STATUS_OK,
    STATUS_AGAIN,       /* No room now; the same call may succeed later. */
    STATUS_INVALID,     /* The input is wrong or damaged. */
    STATUS_UNSUPPORTED, /* The input is well formed, but asks for what baton does not do. */
    STATUS_NOT_FOUND,
    STATUS_SYSTEM, /* The host or the network let us down. */
} status;

/* The programs' exit status after a wrong command line. Any other failure is EXIT_FAILURE. */
enum { EXIT_USAGE = 2 };

/* Sets this thread's message, and evaluates to the code. The arguments may include the previous
 * message, which is how a caller adds context: FAIL(s, "%s: %s", path, status_message()). */
#define FAIL(code, ...) (status_set_message(__VA_ARGS__), (code))

/* Returns a failure to the caller. For functions with nothing to unwind. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        status tried = (call);                                                                     \
        if (tried != STATUS_OK)                                                                    \
            return tried;                                                                          \
    } while (0)

void status_set_message(const char *format, ...) PRINTF_LIKE(1);
const char *status_message(void);

#endif
