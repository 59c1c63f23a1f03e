#include "reference/base/glob.h"

#include <string.h>

/* Only the latest `*` ever needs to take more text, so there is no recursion. */
static bool matches(const char *glob, const char *text, const char *end) {
    const char *after_star = NULL, *taken = NULL;
    while (text < end) {
        if (*glob == '*') {
            after_star = ++glob;
            taken = text;
        } else if (*glob == '?' || *glob == *text) {
            glob++;
            text++;
        } else if (after_star) {
            glob = after_star;
            text = ++taken;
        } else {
            return false;
        }
    }
    return glob[strspn(glob, "*")] == '\0';
}

bool ls_glob_matches(const char *glob, const char *text) {
    return matches(glob, text, text + strlen(text));
}

bool ls_glob_covers(const char *glob, const char *scope) {
    for (const char *dot = strchr(scope, '.'); dot; dot = strchr(dot + 1, '.'))
        if (matches(glob, scope, dot))
            return true;
    return ls_glob_matches(glob, scope);
}

const char *ls_after_prefix(const char *text, const char *prefix) {
    const size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}
