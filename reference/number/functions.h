/* Elementary functions that give the same bits on every processor. `to` may be `from`. */
#ifndef LS_NUMBER_FUNCTIONS_H
#define LS_NUMBER_FUNCTIONS_H

#include <stdint.h>

void ls_exp(double *to, const double *from, int64_t count);
void ls_log(double *to, const double *from, int64_t count);
void ls_tanh(double *to, const double *from, int64_t count);
void ls_erfc(double *to, const double *from, int64_t count);
void ls_sin(double *to, const double *from, int64_t count);
void ls_cos(double *to, const double *from, int64_t count);

#endif
