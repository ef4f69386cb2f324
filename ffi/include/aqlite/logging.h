/* The log. Include aqlite.h or freestanding.h, not this header.
 *
 * Generated from the source of aqlite-ffi by `make headers`. MIT OR Apache-2.0. */
#ifndef AQLITE_LOGGING_H
#define AQLITE_LOGGING_H

#ifdef __cplusplus
extern "C" {
#endif

/** How much a message matters. Each level includes those before it. */
typedef enum AQLITE_32_BITS {
    AQLITE_LOG_OFF = 0,
    /** Work has failed, and nothing else tells the program. This is the default. */
    AQLITE_LOG_ERROR = 1,
    /** Something was ignored, or is done in a slower way. */
    AQLITE_LOG_WARN = 2,
    /** The runtime's life, and calls that were refused. */
    AQLITE_LOG_INFO = 3,
    /** Queues, threads and memory as they come and go. */
    AQLITE_LOG_DEBUG = 4,
} aqlite_log_level_t;

/**
 * Takes one message, which has no line ending and lasts until the callback returns. It is called on
 * whichever thread met the event, perhaps under one of aqlite's locks, so it calls nothing of
 * aqlite's.
 */
typedef void (*aqlite_log_callback_t)(aqlite_log_level_t level, const char *message, void *data);

#if defined(AQLITE_HAS_LOG)

/* ---- Messages about faults and about what the runtime is doing ---- */

/**
 * Shows messages up to `level`. It needs no `hsa_init`. On Linux, `AQLITE_LOG` sets the level anew
 * as the runtime starts.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_log_set_level(aqlite_log_level_t level);

/**
 * Sends messages to `callback` in place of standard error, or with null back there. It needs no
 * `hsa_init`. The callback before may still be in a call.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_log_set_callback(aqlite_log_callback_t callback, void *data);
#endif

#ifdef __cplusplus
}
#endif

#endif
