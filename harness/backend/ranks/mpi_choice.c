/* A launcher can join only the processes of its own family of MPI; with another's, each process
 * takes itself for a whole world. Hydra and `srun --mpi=pmi2` speak PMI, as MPICH and the libraries
 * that share its ABI do, and say so in the environment. Every other launcher gets the MPI that
 * lockstep was built with, or Open MPI 5's in place of 4's. A wrong choice cannot pass, since the
 * program counts the processes. */
#include "harness/backend/ranks/fabric.h"
#include "harness/device/devices.h"
#include "kernels/cpu/device.h"
#include "reference/base/error.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* The modules, and Open MPI's plug-ins, look for MPI's symbols in the global scope. */
static void *load(const char *file) {
    return dlopen(file, RTLD_NOW | RTLD_GLOBAL);
}

/* Loads the launcher's own library where it can tell which that is. The module then uses it. */
static const char *choose_module(void) {
    const char *open_mpi_5 = getenv("OMPI_LIBDIR_LOC");
    if (open_mpi_5) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/libmpi.so.40", open_mpi_5);
        load(path);
    }
    const bool speaks_pmi =
        (getenv("PMI_RANK") || getenv("PMI_ID")) && !getenv("OMPI_COMM_WORLD_SIZE");
    return speaks_pmi && (load("libmpi.so.12") || load("libmpich.so.12") /* Debian's name */)
               ? "liblockstep-mpich.so"
               : "liblockstep-mpi.so";
}

/* An mpirun inside a Slurm job inherits Slurm's variable, so that comes last. */
static int count_launched(void) {
    static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    for (int index = 0; index < LS_LENGTH(names); index++) {
        const char *value = getenv(names[index]);
        if (value)
            return (int)strtol(value, NULL, 10);
    }
    return 0;
}

static bool find_module(const ls_mpi_module **module, ls_error *error) {
    const char *file = choose_module();
    char path[PATH_MAX];
    if (!ls_find_companion(file, "harness/backend/ranks", path))
        return ls_fail(error, LS_UNAVAILABLE,
                       "%s was not found: build lockstep where the launcher's MPI is installed",
                       file);
    void *library = load(path);
    *module = library ? dlsym(library, "lockstep_mpi") : NULL;
    return *module || ls_fail(error, LS_UNAVAILABLE, "cannot load MPI: %s", dlerror());
}

ls_fabric *ls_join_mpi(ls_error *error) {
    const int launched = count_launched(); /* a world of its own would set these variables anew */
    const ls_mpi_module *module = NULL;
    ls_fabric *fabric = find_module(&module, error) ? module->open(ls_cpu_add_into, error) : NULL;
    if (fabric)
        fabric->launched = launched;
    return fabric;
}
