/* A module with the mistake that BROKEN names. */
#include <lockstep/device.h>

enum { OTHER_VERSION, SILENT, INCOMPLETE };

// NOLINTBEGIN(misc-redundant-expression): BROKEN is one of those names
static ls_device *open_device(const ls_device_config *config, ls_error *error) {
    (void)config, (void)error;
    static ls_device incomplete = {.name = "incomplete"};
    return BROKEN == SILENT ? NULL : &incomplete;
}

const ls_module lockstep_module = {LS_DEVICE_VERSION + (BROKEN == OTHER_VERSION), open_device};
// NOLINTEND(misc-redundant-expression)
