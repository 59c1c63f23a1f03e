/* What an optimizer makes of one parameter, as formulas for ls_check_rule. */
#ifndef LS_JUDGE_UPDATE_FORMULAS_H
#define LS_JUDGE_UPDATE_FORMULAS_H

#include "harness/judge/update/rule.h"

/* The rules' inputs. Momentum's velocity is a first moment. */
enum { LS_OLD_WEIGHT, LS_GRADIENT, LS_OLD_FIRST, LS_OLD_SECOND, LS_NEW_FIRST, LS_NEW_SECOND };

/* The formulas' context. */
typedef struct {
    const ls_optimizer *optimizer;
    int number; /* of this update, from 1 */
    double rate;
    double decay; /* added to the gradient, times the weight */
    ls_dtype weight_dtype, first_dtype, second_dtype;
    double u;    /* the unit roundoff of the arithmetic */
    double lost; /* what a result below its normal numbers may lose */
    bool narrow; /* each operation may round to the weight's 16-bit type */
} ls_param_update;

void ls_first_moment(const void *update, ls_rule_tile *tile);
void ls_second_moment(const void *update, ls_rule_tile *tile);
void ls_adam_weight(const void *context, ls_rule_tile *tile);
void ls_descent_weight(const void *context, ls_rule_tile *tile); /* SGD, and momentum */

#endif
