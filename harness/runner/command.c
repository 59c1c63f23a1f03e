#include "harness/runner/command.h"

#include "harness/base/json.h"
#include "harness/format/members.h"
#include "harness/report/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HELP_COLUMN = 26, MAX_SECONDS = 1000000000 };

int ls_usage_error(ls_invocation *invocation, const char *format, ...) {
    const char *name = invocation->command->name;
    ls_error error = {LS_INVALID};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    ls_command_error(invocation, &error);
    fprintf(stderr, "See `lockstep %s --help`.\n", name);
    return LS_EXIT_MISTAKE;
}

int ls_command_error(ls_invocation *invocation, const ls_error *error) {
    invocation->error = *error;
    fprintf(stderr, "lockstep %s: ", invocation->command->name);
    ls_print_lines(stderr, error->message, "", LS_PLAIN);
    fputc('\n', stderr);
    if (error->status == LS_INVALID)
        return LS_EXIT_MISTAKE;
    return error->status == LS_FAILED ? LS_EXIT_FAILED : LS_EXIT_UNAVAILABLE;
}

static void print_flags(const ls_flag *flags) {
    for (const ls_flag *flag = flags; flag->name || flag->more; flag++) {
        if (flag->more) {
            print_flags(flag->more);
            continue;
        }
        const int used = printf("  --%s %s", flag->name, flag->value ? flag->value : "");
        printf("%*s %s\n", used < HELP_COLUMN ? HELP_COLUMN - used : 0, "", flag->help);
    }
}

static void print_help(const ls_command *command, const ls_flag *flags) {
    printf("Usage: lockstep %s [FLAG...]%s%s\n\n%s.\n\n", command->name,
           *command->operands ? " " : "", command->operands,
           command->summary ? command->summary : "For lockstep's own use");
    print_flags(flags);
    printf("  %-*s Show this help\n", HELP_COLUMN - 2, "--help");
}

static const ls_flag *find_flag(const ls_flag *flags, const char *name, size_t length) {
    for (const ls_flag *flag = flags; flag->name || flag->more; flag++) {
        const ls_flag *nested = flag->more ? find_flag(flag->more, name, length) : NULL;
        if (nested)
            return nested;
        if (flag->name && strncmp(flag->name, name, length) == 0 && !flag->name[length])
            return flag;
    }
    return NULL;
}

static bool store_integer(const ls_flag *flag, const char *value, ls_error *error) {
    char *end = NULL;
    errno = 0;
    const long long number = strtoll(value, &end, 10);
    if (errno || *end || number < flag->min || number > flag->max)
        return ls_fail(error, LS_INVALID, "--%s takes a whole number from %lld to %lld, not '%s'",
                       flag->name, (long long)flag->min, (long long)flag->max, value);
    *flag->integer = number;
    return true;
}

static bool store_seconds(const ls_flag *flag, const char *value, ls_error *error) {
    char *end = NULL;
    const double number = strtod(value, &end);
    const double seconds = number * (*end == 'h' ? 3600 : *end == 'm' ? 60 : 1);
    end += *end && strchr("smh", *end);
    if (*end || !(seconds > 0 && seconds <= MAX_SECONDS))
        return ls_fail(
            error, LS_INVALID,
            "--%s takes a positive number of seconds, or a time such as 30s, 10m or 8h; not '%s'",
            flag->name, value);
    *flag->seconds = seconds;
    return true;
}

static bool store_list(ls_arena *arena, const ls_flag *flag, const char *value, ls_error *error) {
    for (const char *item = value;; item++) {
        const int length = (int)strcspn(item, ",");
        if (length == 0)
            return ls_fail(error, LS_INVALID, "--%s has an empty item in '%s'", flag->name, value);
        if (!ls_names_add(arena, flag->list, ls_arena_format(arena, "%.*s", length, item)))
            return ls_out_of_memory(error);
        item += length;
        if (!*item)
            return true;
    }
}

static bool store(ls_arena *arena, const ls_flag *flag, const char *value, ls_error *error) {
    if (!value || !*value)
        return ls_fail(error, LS_INVALID, "--%s needs a value: %s", flag->name, flag->value);
    if (flag->integer)
        return store_integer(flag, value, error);
    if (flag->seconds)
        return store_seconds(flag, value, error);
    if (flag->list)
        return store_list(arena, flag, value, error);
    if (flag->words)
        return ls_names_add(arena, flag->words, value) || ls_out_of_memory(error);
    *flag->text = value;
    return true;
}

/* NULL for a flag that is zero. */
static json_t *value_json(const ls_flag *flag) {
    const ls_names *names = flag->words ? flag->words : flag->list;
    if (names)
        return names->count ? ls_names_json(names) : NULL;
    if (flag->integer)
        return *flag->integer ? json_integer(*flag->integer) : NULL;
    if (flag->seconds)
        return *flag->seconds > 0 ? json_real(*flag->seconds) : NULL;
    if (flag->text)
        return *flag->text ? ls_json_text(*flag->text) : NULL;
    return *flag->on ? json_true() : NULL;
}

static json_t *add_values(json_t *values, const ls_flag *flags) {
    for (const ls_flag *flag = flags; flag->name || flag->more; flag++) {
        json_t *value = flag->more ? NULL : value_json(flag);
        if (flag->more)
            values = add_values(values, flag->more);
        else if (value)
            values = ls_json_with(values, flag->name, value);
    }
    return values;
}

/* Reads the flag at argv[*at], and moves *at to its value if that is the next argument. */
static bool read_flag(ls_invocation *invocation, const ls_flag *flags, int *at, ls_error *error) {
    const char *argument = invocation->argv[*at];
    const size_t length = strcspn(argument, "=");
    const ls_flag *flag = argument[1] == '-' ? find_flag(flags, argument + 2, length - 2) : NULL;
    if (!flag)
        return ls_fail(error, LS_INVALID, "unknown flag %.*s", (int)length, argument);
    const char *value = argument[length] ? argument + length + 1 : NULL;
    if (flag->on) {
        *flag->on = true;
        return !value || ls_fail(error, LS_INVALID, "--%s takes no value", flag->name);
    }
    if (!value && *at + 1 < invocation->argc)
        value = invocation->argv[++*at];
    const char *before = ls_text_at(invocation->flags, flag->name);
    if (value && !flag->words && !flag->list) {
        if (*before && strcmp(before, value) != 0)
            fprintf(stderr, "lockstep %s: warning: --%s is given again, and only the last counts\n",
                    invocation->command->name, flag->name);
        json_object_set_new(invocation->flags, flag->name, ls_json_text(value));
    }
    return store(&invocation->arena, flag, value, error);
}

static bool check_operands(const ls_invocation *invocation, ls_error *error) {
    const ls_command *command = invocation->command;
    const ls_names *operands = &invocation->operands;
    if (operands->count < command->min_operands)
        return ls_fail(error, LS_INVALID, "expected %s", command->operands);
    if (command->max_operands >= 0 && operands->count > command->max_operands)
        return ls_fail(error, LS_INVALID, "unexpected argument '%s'",
                       operands->items[command->max_operands]);
    return true;
}

bool ls_parse_flags(ls_invocation *invocation, const ls_flag *flags) {
    ls_error error, later;
    bool ok = true, only_operands = false;
    invocation->flags = json_object(); /* until the end, the texts that were given */
    /* It reads on after a mistake, so that the command knows its --out. */
    for (int at = 2; at < invocation->argc; at++) {
        const char *argument = invocation->argv[at];
        if (only_operands || argument[0] != '-' || !argument[1]) {
            ok = (ls_names_add(&invocation->arena, &invocation->operands, argument) ||
                  ls_out_of_memory(&error)) &&
                 ok;
        } else if (strcmp(argument, "--") == 0) {
            only_operands = true;
        } else if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0) {
            print_help(invocation->command, flags);
            invocation->status = LS_EXIT_PASSED;
            return false;
        } else {
            ok = read_flag(invocation, flags, &at, ok ? &error : &later) && ok;
        }
    }
    json_object_clear(invocation->flags);
    invocation->flags = add_values(invocation->flags, flags);
    if (ok && (invocation->flags || ls_out_of_memory(&error)) && check_operands(invocation, &error))
        return true;
    invocation->status = ls_usage_error(invocation, "%s", error.message);
    return false;
}
