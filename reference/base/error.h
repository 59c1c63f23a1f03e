/* Filling in an ls_error. */
#ifndef LS_BASE_ERROR_H
#define LS_BASE_ERROR_H

#include <lockstep/device.h>

#define LS_PRINTF(text, first) __attribute__((format(printf, text, first)))
#define LS_LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))

void ls_error_set(ls_error *error, ls_status status, const char *format, ...) LS_PRINTF(3, 4);
void ls_error_prefix(ls_error *error, const char *format, ...) LS_PRINTF(2, 3);

/* Macros, so that compilers and analysers can see the false. */
#define ls_fail(...) (ls_error_set(__VA_ARGS__), false)
#define ls_out_of_memory(error) ls_fail(error, LS_FAILED, "out of memory")
/* Puts "TEXT: " before the message that is already there. */
#define ls_fail_within(...) (ls_error_prefix(__VA_ARGS__), false)

/* The same three, for a function that returns a pointer. */
#define ls_fail_null(...) (ls_error_set(__VA_ARGS__), NULL)
#define ls_no_memory(error) ls_fail_null(error, LS_FAILED, "out of memory")
#define ls_fail_null_within(...) (ls_error_prefix(__VA_ARGS__), NULL)

#endif
