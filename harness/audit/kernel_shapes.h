/* Kernel tests at other shapes than the op table's own list, and on patterns of special values. */
#ifndef LS_AUDIT_KERNEL_SHAPES_H
#define LS_AUDIT_KERNEL_SHAPES_H

#include "harness/audit/kernel_test.h"

/* Lists the lengths that the kernel has a use for, and returns how many; -1 on an error. */
int ls_find_axes(ls_kernel_test *test, int axes[LS_SAMPLE_AXES]);
/* Each setting of the kernel, with each pattern in each input. */
bool ls_try_patterns(ls_kernel_test *test);
/* Each axis by itself through every octave up to `longest`, while the others together are at
 * most `beside`; and then the axes together. */
bool ls_try_sweep(ls_kernel_test *test, int64_t longest, int64_t beside);
/* At most `most` of the kernel's calls at these lengths; the seed decides which. */
bool ls_try_lengths(ls_kernel_test *test, const int64_t lengths[LS_SAMPLE_AXES], ls_drawing drawing,
                    int most);

#endif
