/* The backends that `lockstep doctor` tries. */
#ifndef LS_RUNNER_DOCTOR_H
#define LS_RUNNER_DOCTOR_H

/* The names that reports give to the backends that come with lockstep, from 0; then NULL. */
const char *ls_built_in_backend(int index);

#endif
