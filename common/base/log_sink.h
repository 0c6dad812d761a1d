/* log_sink.h: the log of a simulation, whose routers and workers are not this process. */
#ifndef BASE_LOG_SINK_H
#define BASE_LOG_SINK_H

#include <stdarg.h>

typedef void log_sink(const char *level, const char *format, va_list args);

/* Every line goes there from now on; with NULL, to standard error again. No other thread may be
 * logging during the call. */
void log_divert(log_sink *sink);

static inline void log_discard(const char *level, const char *format, va_list args)
{
    (void)level, (void)format, (void)args;
}

#endif
