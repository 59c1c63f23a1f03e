/* write_options [--check] OPTIONS_PAGE DEFINITIONS
 * Writes the two files that describe the case language, or checks that they are current. */
#include "harness/lua/state.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *function; /* of manual.lua */
    const char *path;
    bool check;
} page;

static bool holds(const char *path, const char *text) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return false;
    while (*text && fgetc(file) == (unsigned char)*text)
        text++;
    const bool same = !*text && fgetc(file) == EOF;
    fclose(file);
    return same;
}

static bool save(const char *path, const char *text) {
    FILE *file = fopen(path, "wbe");
    if (!file)
        return false;
    const bool written = fputs(text, file) >= 0;
    return fclose(file) == 0 && written;
}

static int make_page(lua_State *lua) {
    const page *wanted = lua_touserdata(lua, 1);
    ls_lua_require(lua, "manual");
    lua_getfield(lua, -1, wanted->function);
    lua_call(lua, 0, 1);
    const char *text = lua_tostring(lua, -1);
    if (wanted->check && !holds(wanted->path, text))
        return luaL_error(lua, "%s is out of date; run `ninja -C build update-options`",
                          wanted->path);
    if (!wanted->check && !save(wanted->path, text))
        return luaL_error(lua, "cannot write %s", wanted->path);
    return 0;
}

int main(int argc, char **argv) {
    const bool check = argc > 1 && strcmp(argv[1], "--check") == 0;
    if (argc != 3 + check) {
        fputs("usage: write_options [--check] OPTIONS_PAGE DEFINITIONS\n", stderr);
        return EXIT_FAILURE;
    }
    page pages[] = {{"options", argv[argc - 2], check}, {"definitions", argv[argc - 1], check}};
    for (int i = 0; i < LS_LENGTH(pages); i++) {
        ls_session session = {0};
        ls_error error;
        if (!ls_with_lua(&session, make_page, &pages[i], &error)) {
            fprintf(stderr, "%s\n", error.message);
            return EXIT_FAILURE;
        }
    }
    return EXIT_SUCCESS;
}
