/* Reading and writing the table on top of the Lua stack. The language has checked what users
 * wrote, so readers check nothing more, and an absent field reads as 0, false or NULL. */
#ifndef LS_LUA_FIELDS_H
#define LS_LUA_FIELDS_H

#include "harness/lua/state.h"

int64_t ls_get_integer(lua_State *lua, const char *key);
double ls_get_number(lua_State *lua, const char *key);
bool ls_get_boolean(lua_State *lua, const char *key);
/* Valid for as long as the table holds the string. */
const char *ls_get_text(lua_State *lua, const char *key);
/* The position of the field's text in `words`, a list that ends with NULL. */
int ls_get_choice(lua_State *lua, const char *key, const char *const *words);
/* A light or full userdata. */
void *ls_get_pointer(lua_State *lua, const char *key);
/* Leaves `dtype` alone and returns false if the field is absent. */
bool ls_get_dtype(lua_State *lua, const char *key, ls_dtype *dtype);
/* Pushes the field and returns true if it is a table; else pushes nothing. */
bool ls_enter(lua_State *lua, const char *key);
/* Reads at most `most` items of a list, and returns how many. */
int ls_get_integers(lua_State *lua, const char *key, int64_t *items, int most);
int ls_get_numbers(lua_State *lua, const char *key, double *items, int most);
int ls_get_length(lua_State *lua, const char *key);

/* These allocate in the arena, and raise a Lua error if they cannot. */
void *ls_lua_alloc(lua_State *lua, ls_arena *arena, int64_t count, size_t size);
const char *ls_copy_text(lua_State *lua, const char *key, ls_arena *arena);
ls_names ls_copy_names(lua_State *lua, const char *key, ls_arena *arena);
/* From the fields `dtype`, `shape`, `name`, `ints` and `reals`. */
ls_args ls_copy_args(lua_State *lua, ls_arena *arena);

void ls_set_integer(lua_State *lua, const char *key, int64_t value);
void ls_set_boolean(lua_State *lua, const char *key, bool value);
void ls_set_text(lua_State *lua, const char *key, const char *text);
void ls_set_pointer(lua_State *lua, const char *key, void *pointer);
/* Sets the fields `dtype` and `shape`. */
void ls_set_type(lua_State *lua, const ls_type *type);
/* Sets the fields `ints` and `reals`. */
void ls_set_attrs(lua_State *lua, const ls_attrs *attrs);
/* Adds to the end of the list. */
void ls_append_text(lua_State *lua, const char *text);

#endif
