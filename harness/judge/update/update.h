/* The stages of the update judge. Each is judged from the run's own stage before it. */
#ifndef LS_JUDGE_UPDATE_UPDATE_H
#define LS_JUDGE_UPDATE_UPDATE_H

#include "harness/judge/update/rule.h"

void ls_check_unscale(ls_updating *updating); /* sets `skipped` */
void ls_check_clip(ls_updating *updating);
void ls_check_optimizer(ls_updating *updating);
void ls_check_histories(ls_updating *updating);

#endif
