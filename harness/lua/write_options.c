/* write_options options | definitions
 * Prints one of the two files that describe the case language, as manual.lua writes it. */
#include "harness/lua/state.h"

static int print_page(lua_State *lua) {
    ls_lua_push_function(lua, "manual", lua_touserdata(lua, 1));
    lua_call(lua, 0, 1);
    fputs(lua_tostring(lua, -1), stdout);
    return 0;
}

int main(int argc, char **argv) {
    ls_error error = {LS_INVALID, "usage: write_options options | definitions"};
    if (argc == 2 && ls_with_lua(&(ls_session){0}, print_page, argv[1], &error))
        return fflush(stdout) != 0;
    fprintf(stderr, "%s\n", error.message);
    return 1;
}
