#ifndef LS_BASE_FOLDER_H
#define LS_BASE_FOLDER_H

#include "reference/base/error.h"

/* Makes a folder and those above it, as far as they are missing. */
bool ls_make_folder(const char *folder, ls_error *error);

#endif
