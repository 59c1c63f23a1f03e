/* Offsets past 2^32, on a sparse stand-in: its memory holds zeros and takes no room, and it runs
 * only a grid's last blocks. Each call has a twin that is one row long where the call itself has
 * billions of elements. The twin's inputs are put at the very end of the call's, and the ends of
 * the call's outputs must then pass the twin's audit. An offset that wrapped would read zeros, or
 * write elsewhere. */
#include "kernels/cuda/tests/rig.h"

#include "reference/ops/evaluate.h"

#include <string.h>

#define ELEMENTS (INT64_C(1) << 33)
enum { N = 512 };

/* Call number `index`, with `r` rows of N; false past the last. */
static bool find_call(int index, int64_t r, rig_call *found) {
    const ls_dtype t = LS_BF16;
    const ls_type x = LS_TYPE(t, r, N), wide = LS_TYPE(LS_F32, r, N), each = LS_TYPE(t, r);
    const ls_type ids = LS_TYPE(LS_I64, r), gain = LS_TYPE(t, N), scalar = {LS_F32};
    const ls_type table = LS_TYPE(t, 41, 41), columns = LS_TYPE(LS_I64, N),
                  flat = LS_TYPE(t, r * N);
    const ls_args none = {0}, eps = {.attrs.reals = {1e-5}},
                  to_x = {.attrs.reals = {3}, .result = x};
    const ls_args draw = {{{7, (1 - r) * N + (INT64_C(1) << 40), N, 1}, {0.5}}};
    const rig_call calls[] = {
        RIG_CALL("exp", none, x),
        RIG_CALL("add", none, x, x),
        RIG_CALL("mul", none, x, gain),
        RIG_CALL("div", none, x, LS_TYPE(t, r, 1)),
        RIG_CALL("expand", to_x, gain),
        RIG_CALL("unscale", none, x, scalar, scalar),
        RIG_CALL("dropout", draw, x, {LS_I64}),
        RIG_CALL("sum", RIG_INTS(1, 2), x),
        RIG_CALL("sum", RIG_INTS(0, 1), x),
        RIG_CALL("sum", RIG_INTS(1, 2), LS_TYPE(t, r, N / 8, 8)),
        RIG_CALL("squared_norm", none, flat),
        RIG_CALL("mse_grad", ((ls_args){.attrs.reals = {3}}), {t}, x, x),
        RIG_CALL("softmax", none, x),
        RIG_CALL("softmax_grad", none, x, x),
        RIG_CALL("logsumexp", none, x),
        RIG_CALL("cross_entropy", none, x, ids),
        RIG_CALL("cross_entropy_grad", none, each, x, ids),
        RIG_CALL("layer_norm", eps, x, gain, gain),
        RIG_CALL("layer_norm_grad", eps, x, x, gain),
        RIG_CALL("embedding", none, LS_TYPE(t, 41, N), ids),
        RIG_CALL("slice", RIG_INTS(1, 1, N), x),
        RIG_CALL("concat", RIG_INTS(1), x, x),
        RIG_CALL("transpose", RIG_INTS(1, 2), LS_TYPE(t, r, 16, N / 16)),
        RIG_CALL("transpose", RIG_INTS(1, 2), LS_TYPE(t, r, 2, 4, N / 8)),
        RIG_CALL("matmul", none, x, LS_TYPE(t, N, N)),
        RIG_CALL("matmul", none, LS_TYPE(t, r * N, 1), LS_TYPE(t, 1, 1)),
        RIG_CALL("matmul", none, LS_TYPE(t, r, 4, N / 4), LS_TYPE(t, r, N / 4, 2)),
        RIG_CALL("momentum", ((ls_args){.attrs.reals = {0.1, 0.9}}), x, x, scalar, scalar, wide),
        RIG_CALL("spread", none, table, ids, columns),
        RIG_CALL("spread_check", none, x, table, table, ids, columns),
    };
    if (index < LS_LENGTH(calls))
        *found = calls[index];
    return index < LS_LENGTH(calls);
}

static void *place(ls_device *device, const ls_type *type) {
    ls_error error;
    void *data = device->allocate(device, 0, ls_bytes(type), &error);
    ck_assert_ok(data, error);
    return data;
}

static void *end_of(const ls_tensor *huge, const ls_tensor *twin) {
    return (char *)huge->data + ls_bytes(&huge->type) - ls_bytes(&twin->type);
}

static void expect_same_ends(const rig_call *twin, const rig_call *huge) {
    ls_device *device = rig_open(STAND_IN, "gpus=1 sparse=on memory=1000000");
    const int n_inputs = twin->sample.n_inputs, n_outputs = twin->sample.outputs.count;
    /* Inputs, then outputs. */
    ls_tensor host[LS_MAX_SAMPLE_INPUTS + LS_MAX_OUTPUTS], far[LS_LENGTH(host)];
    ls_arena arena = {0};
    ls_error error;
    ck_assert_ok(ls_draw_sample(&twin->sample, 1, false, host, &arena, &error), error);
    for (int i = 0; i < n_inputs + n_outputs; i++) {
        if (i >= n_inputs) {
            ck_assert_ok(
                ls_tensor_new(&host[i], &twin->sample.outputs.types[i - n_inputs], &arena, &error),
                error);
            memset(host[i].data, 0x7e, ls_bytes(&host[i].type));
        }
        far[i].type =
            i < n_inputs ? huge->sample.inputs[i].type : huge->sample.outputs.types[i - n_inputs];
        far[i].data = place(device, &far[i].type);
        ck_assert_ok(device->upload(device, 0, end_of(&far[i], &host[i]), host[i].data,
                                    ls_bytes(&host[i].type), &error),
                     error);
    }
    const ls_call run = {huge->op, n_inputs,       n_outputs,
                         far,      far + n_inputs, huge->sample.args.attrs};
    ck_assert_ok(device->run(device, 0, &run, &error), error);
    for (int i = n_inputs; i < n_inputs + n_outputs; i++)
        ck_assert_ok(device->download(device, 0, host[i].data, end_of(&far[i], &host[i]),
                                      ls_bytes(&host[i].type), &error),
                     error);
    ck_assert_ok(device->finish(device, &error), error);

    const ls_call seen = {twin->op, n_inputs,        n_outputs,
                          host,     host + n_inputs, twin->sample.args.attrs};
    ls_evaluation audit = {.mode = LS_AUDIT, .liberties = &device->liberties};
    ck_assert_ok(ls_evaluate(&seen, &audit, &error), error);
    ck_assert_msg(audit.n_wrong == 0, "%s: output %d[%lld] is %g, not %g", twin->op,
                  audit.first.output, (long long)audit.first.index, audit.first.got,
                  audit.first.want);
    ls_arena_free(&arena);
    device->close(device);
}

/* The number of rows is a power of two, so that the last row falls to the last chunk of a sum. */
START_TEST(the_last_of_billions_of_elements_are_right) {
    rig_call twin, huge;
    for (int i = 0; find_call(i, 1, &twin) && find_call(i, ELEMENTS / N, &huge); i++) {
        if (strcmp(twin.op, "momentum") == 0) /* a 0, so that the step is not skipped */
            twin.sample.inputs[3].domain = LS_DRAW_WHOLE;
        expect_same_ends(&twin, &huge);
    }
}
END_TEST

/* With `first` set back, the twin's only row is the last of the table. */
START_TEST(the_last_row_of_a_huge_table_is_reached) {
    rig_call calls[2];
    for (int i = 0; i < 2; i++) {
        const int64_t rows = i == 0 ? 1 : ELEMENTS / N;
        const ls_args args = {.attrs.ints = {1 - rows}, .result = LS_TYPE(LS_BF16, rows, N)};
        calls[i] = _i == 0 ? (rig_call)RIG_CALL("embedding", args, args.result, LS_TYPE(LS_I64, 5))
                           : (rig_call)RIG_CALL("embedding_grad", args, LS_TYPE(LS_BF16, 5, N),
                                                LS_TYPE(LS_I64, 5));
        calls[i].sample.inputs[1].high = 0;
    }
    expect_same_ends(&calls[0], &calls[1]);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_last_of_billions_of_elements_are_right);
    tcase_add_loop_test(tests, the_last_row_of_a_huge_table_is_reached, 0, 2);
}
