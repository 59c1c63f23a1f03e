#include "harness/format/document.h"
#include "harness/format/job_file.h"
#include "harness/format/tests/sample_job.h"
#include "harness/format/trace_file.h"
#include "reference/base/tests/suite.h"
#include "reference/number/random.h"

static ls_buffer sample_job_bytes(ls_arena *arena) {
    const ls_job job = ls_sample_job(arena);
    ls_buffer bytes;
    ls_error error;
    ck_assert_ok(ls_job_encode(&job, &bytes, arena, &error), error);
    return bytes;
}

static ls_buffer sample_trace_bytes(ls_arena *arena) {
    const ls_job job = ls_sample_job(arena);
    ls_trace *trace = ls_sample_trace(&job);
    ls_buffer bytes;
    ls_error error;
    ck_assert_ok(ls_trace_encode(trace, &bytes, arena, &error), error);
    ls_trace_free(trace);
    return bytes;
}

START_TEST(a_job_comes_back_whole) {
    ls_arena arena = {0};
    ls_error error;
    const ls_job job = ls_sample_job(&arena);
    ls_job back;
    ck_assert_ok(ls_job_decode(sample_job_bytes(&arena), &back, &arena, &error), error);
    ls_trace *trace = ls_sample_trace(&job), *again = ls_sample_trace(&back);
    ck_assert_uint_eq(ls_trace_digest(again), ls_trace_digest(trace));
    ls_trace_free(trace);
    ls_trace_free(again);
    ls_buffer first = sample_job_bytes(&arena), second;
    ck_assert_ok(ls_job_encode(&back, &second, &arena, &error), error);
    ck_assert(first.size == second.size && memcmp(first.data, second.data, first.size) == 0);
    ck_assert_str_eq(back.source, job.source);
    ck_assert_str_eq(back.graph->last->site.source, "sample.lua:3");
    ck_assert_int_eq(back.graph->last->site.node, job.graph->n_ops);
    ls_arena_free(&arena);
}
END_TEST

START_TEST(a_strict_reader_refuses_an_option_that_has_no_member) {
    ls_arena arena = {0};
    ls_error error;
    ls_job job = ls_default_job();
    json_t *json = json_pack("{s:{s:i, s:i}}", "parallel", "tp", 2, "xp", 2);
    ck_assert_ok(ls_record_from_json(json, ls_job_members, &job, &arena, &error), error);
    ck_assert(job.parallel.dp == 1 && job.parallel.tp == 2);
    ck_assert(!ls_record_from_json_strictly(json, ls_job_members, &job, &arena, &error));
    ck_assert_str_eq(error.message, "parallel: unknown key 'xp'");
    json_decref(json);
    ls_arena_free(&arena);
}
END_TEST

START_TEST(a_trace_comes_back_whole) {
    ls_arena arena = {0};
    ls_error error;
    const ls_job job = ls_sample_job(&arena);
    ls_trace *trace = ls_sample_trace(&job);
    ls_trace *back = ls_trace_decode(sample_trace_bytes(&arena), &error);
    ck_assert_ok(back, error);
    ck_assert_uint_eq(ls_trace_digest(back), ls_trace_digest(trace));
    ck_assert_int_gt(back->peak_bytes[1], 0);
    ck_assert_int_eq(back->peak_bytes[1], trace->peak_bytes[1]);
    const ls_op_counts *got = &back->steps[2].op_counts, *want = &trace->steps[2].op_counts;
    ck_assert(got->count > 0 && got->count == want->count);
    for (int i = 0; i < want->count; i++) {
        const ls_counted_op *a = &got->entries[i], *b = &want->entries[i];
        ck_assert(strcmp(a->op, b->op) == 0 && strcmp(a->scope, b->scope) == 0);
        ck_assert(a->dtype == b->dtype && a->phase == b->phase && a->half == b->half &&
                  a->multi_precision == b->multi_precision && a->mesh_axis == b->mesh_axis);
    }
    ls_trace_free(back);
    ls_trace_free(trace);
    ls_arena_free(&arena);
}
END_TEST

/* The file, with the first `old` in its JSON replaced. */
static ls_buffer edited(ls_buffer bytes, const char *old, const char *new, ls_arena *arena) {
    ls_archive archive;
    ls_error error;
    ck_assert_ok(ls_safetensors_decode(bytes, &archive, arena, &error), error);
    const char *text = ls_archive_metadata(&archive, "lockstep"), *at = strstr(text, old);
    ck_assert_msg(at, "no %s", old);
    const ls_property changed = {"lockstep", ls_arena_format(arena, "%.*s%s%s", (int)(at - text),
                                                             text, new, at + strlen(old))};
    archive.metadata = &changed;
    ck_assert_ok(ls_safetensors_encode(&archive, &bytes, arena, &error), error);
    return bytes;
}

static bool decodes(bool is_job, ls_buffer bytes, ls_error *error) {
    ls_arena arena = {0};
    ls_trace *trace = is_job ? NULL : ls_trace_decode(bytes, error);
    const bool ok = is_job ? ls_job_decode(bytes, &(ls_job){0}, &arena, error) : trace != NULL;
    ls_trace_free(trace);
    ls_arena_free(&arena);
    return ok;
}

static const struct {
    bool is_job;
    const char *old, *new, *complaint;
} edits[] = {
    {true, "\"version\":1", "\"version\":2", "version 2 of lockstep-job"},
    {true, "\"steps\":2", "\"steps\":4294967298", "steps: expected a 32-bit integer"},
    {true, "\"seed\":\"1", "\"seed\":\"91", "seed"},
    {true, "\"adamw\"", "\"lion\"", "optimizer: kind: unknown value 'lion'"},
    {true, "[4,2]", "[6]", "accumulate: sizes: expected a list of 2"},
    {true, "\"normal\"", "\"list\"", "list/0"},
    {true, "\"matmul\"", "\"all_reduce\"", "cannot hold 'all_reduce'"},
    {true, "\"inputs\":[0,1]", "\"inputs\":[0,2]", "input 1 is not an earlier value"},
    {true, "\"inputs\":[0,1]", "\"inputs\":[0,0]", "matmul"},
    {true, "\"dp\":2", "\"dp\":200", "limit"},
    {false, "lockstep-trace", "lockstep-job", "format"},
    {false, "\"ranks\":2", "\"ranks\":9", "1 to 8 ranks"},
    {false, "\"ranks\":2", "\"ranks\":1", "no rank 1"},
    {false, "\"tensor\":\"", "\"tensor\":\"?", "missing"},
    {false, "\"origin\":[0,0]", "\"origin\":[1,0]", "outside"},
    {false, "\"origin\":[0,0]", "\"origin\":[0]", "2 axes"},
    {false, "\"mesh_axis\":-1", "\"mesh_axis\":40", "mesh_axis"},
    {false, "\"peak_bytes\":[", "\"peak_bytes\":[-2,", "peak_bytes"},
};

START_TEST(a_wrong_document_is_refused_with_its_cause) {
    ls_arena arena = {0};
    ls_error error;
    const ls_buffer bytes =
        edits[_i].is_job ? sample_job_bytes(&arena) : sample_trace_bytes(&arena);
    ck_assert(
        !decodes(edits[_i].is_job, edited(bytes, edits[_i].old, edits[_i].new, &arena), &error));
    ck_assert_int_eq(error.status, LS_INVALID);
    ck_assert_msg(strstr(error.message, edits[_i].complaint), "%s", error.message);
    ls_arena_free(&arena);
}
END_TEST

/* Changing a digit keeps the JSON valid, and so reaches the checks behind the parser. */
START_TEST(a_changed_digit_is_read_or_refused) {
    ls_arena arena = {0};
    const ls_buffer bytes = _i ? sample_job_bytes(&arena) : sample_trace_bytes(&arena);
    char *text = (char *)bytes.data;
    int refused = 0;
    for (uint64_t check = 0; check < 300; check++) {
        size_t at = ls_hash_word(1, check) % bytes.size;
        while (text[at] < '0' || text[at] > '9')
            at = (at + 1) % bytes.size;
        const char digit = text[at];
        text[at] = "0123456789-"[ls_hash_word(2, check) % 11];
        ls_error error;
        if (!decodes(_i, bytes, &error)) {
            ck_assert_int_eq(error.status, LS_INVALID);
            refused++;
        }
        text[at] = digit;
    }
    ck_assert_int_gt(refused, 0);
    ls_arena_free(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_job_comes_back_whole);
    tcase_add_test(tests, a_strict_reader_refuses_an_option_that_has_no_member);
    tcase_add_test(tests, a_trace_comes_back_whole);
    tcase_add_loop_test(tests, a_wrong_document_is_refused_with_its_cause, 0, LS_LENGTH(edits));
    tcase_add_loop_test(tests, a_changed_digit_is_read_or_refused, 0, 2);
}
