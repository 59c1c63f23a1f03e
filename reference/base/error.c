#include "reference/base/error.h"

#include <stdarg.h>
#include <stdio.h>

void ls_error_set(ls_error *error, ls_status status, const char *format, ...) {
    ls_error fresh = {.status = status}; /* an argument may point into the old message */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    va_end(arguments);
    *error = fresh;
}

void ls_error_prefix(ls_error *error, const char *format, ...) {
    char prefix[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    ls_error_set(error, error->status, "%s: %s", prefix, error->message);
}
