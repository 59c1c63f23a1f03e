/* lockstep new */
#include "harness/base/folder.h"
#include "harness/report/report.h"
#include "harness/runner/command.h"
#include "harness/runner/quote.h"
#include "reference/base/glob.h"

#include <errno.h>
#include <string.h>

extern const char ls_new_case[]; /* new_case.lua */

static bool write_case(ls_arena *arena, const char *path, ls_error *error) {
    const char *slash = strrchr(path, '/');
    const char *folder = ls_arena_format(arena, "%.*s.", slash ? (int)(slash - path) + 1 : 0, path);
    if (!folder)
        return ls_out_of_memory(error);
    if (!ls_make_folder(folder, error))
        return false;
    FILE *file = fopen(path, "wxe");
    if (!file && errno == EEXIST)
        return ls_fail(error, LS_INVALID, "%s already exists", path);
    if (!file)
        return ls_fail(error, LS_INVALID, "cannot write %s: %s", path, strerror(errno));
    const bool written = fputs(ls_new_case, file) >= 0;
    if (fclose(file) == 0 && written)
        return true;
    ls_error_set(error, LS_FAILED, "cannot write %s: %s", path, strerror(errno));
    remove(path);
    return false;
}

int ls_new_command(ls_invocation *invocation) {
    if (!ls_parse_flags(invocation, (ls_flag[]){{0}}))
        return invocation->status;
    const char *name = invocation->operands.items[0];
    if (!*name || ls_glob_matches("*/", name))
        return ls_usage_error(invocation, "NAME must end with the name of a file");

    ls_arena *arena = &invocation->arena;
    const char *path = ls_arena_format(arena, "%s%s%s", *name == '-' ? "./" : "", name,
                                       ls_glob_matches("*.lua", name) ? "" : ".lua");
    const ls_names words = {(const char *[]){invocation->argv[0], "run", path}, 3};
    const char *command = path ? ls_shell_command(arena, &words) : NULL;
    ls_error error;
    if (!(command ? write_case(arena, path, &error) : ls_out_of_memory(&error)))
        return ls_command_error(invocation, &error);
    ls_say("Wrote ", path, ". Run it with:\n  ");
    puts(command);
    return LS_EXIT_PASSED;
}
