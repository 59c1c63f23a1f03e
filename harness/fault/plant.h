/* Running a case with a fault planted beneath its backend. */
#ifndef LS_FAULT_PLANT_H
#define LS_FAULT_PLANT_H

#include "harness/lua/case_file.h"

/* The fault's {title, source, tags: []}, or a JSON null if the file declares none. `library` is the
 * bundled cases/ folder. */
json_t *ls_read_fault(const char *path, const char *library, ls_error *error);

/* ls_run_case, with the fault loaded afresh. The result also has "fault": {changed, located}. A
 * mistake in the fault's file that shows only now makes it an error with "mistake". The backend's
 * device must be in this process. */
json_t *ls_run_case_with_fault(ls_case_file *file, int index, const ls_case_context *context,
                               const char *path, const char *library, ls_error *error);

#endif
