/* libFuzzer's entry to the readers that we wrote. LOCKSTEP_READER names one. With LOCKSTEP_SEED,
 * the program first writes a valid input for that reader to that file.
 *
 * A safetensors file starts with the length of its JSON header, which nearly every mutation would
 * make wrong. So the job and trace readers take the header, a NUL and the data, and the length is
 * put back here. */
#include "harness/format/job_file.h"
#include "harness/format/trace_file.h"
#include "harness/lua/case_file.h"
#include "harness/report/compare.h"
#include "harness/report/formats.h"
#include "harness/report/record.h"
#include "harness/report/report.h"
#include "harness/runner/expectations.h"
#include "reference/passes/compile.h"

#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 8 };

static ls_buffer with_length(ls_buffer input, ls_arena *arena) {
    const char *text = input.data;
    const uint64_t header = strnlen(text, input.size);
    const size_t rest = header < input.size ? input.size - header - 1 : 0;
    char *file = LS_NEW(arena, char, LENGTH_BYTES + header + rest);
    if (!file)
        abort();
    memcpy(file, &header, LENGTH_BYTES);
    memcpy(file + LENGTH_BYTES, text, header);
    memcpy(file + LENGTH_BYTES + header, text + input.size - rest, rest);
    return (ls_buffer){file, LENGTH_BYTES + header + rest};
}

static void read_safetensors(ls_buffer input, ls_arena *arena, ls_error *error) {
    ls_archive archive;
    ls_safetensors_decode(input, &archive, arena, error);
    ls_safetensors_decode(with_length(input, arena), &archive, arena, error);
}

/* A job that the reader accepts must also be safe to compile. */
static void read_job(ls_buffer input, ls_arena *arena, ls_error *error) {
    ls_job job;
    ls_plan plan;
    if (ls_job_decode(with_length(input, arena), &job, arena, error) && job.accumulate.count < 16)
        ls_compile(&job, NULL, &plan, arena, error);
}

static void read_trace(ls_buffer input, ls_arena *arena, ls_error *error) {
    ls_trace *trace = ls_trace_decode(with_length(input, arena), error);
    for (int number = 0; trace && number <= trace->n_steps; number++) {
        const ls_step *step = &trace->steps[number];
        for (const ls_piece *piece = step->pieces; piece != step->pieces + step->n_pieces;
             piece++) {
            ls_tensor tensor;
            ls_step_gather(step, piece->name, &tensor, arena, error);
            ls_step_gather_rank(step, piece->name, piece->rank, &tensor, arena, error);
        }
    }
    ls_trace_free(trace);
}

static void render(json_t *record, ls_error *error) {
    static ls_report_writer *const formats[] = {ls_format_junit, ls_format_markdown,
                                                ls_format_html};
    FILE *out = fopen("/dev/null", "w");
    json_t *overview = ls_overview(record), *both = json_pack("[OO]", record, record);
    if (!out || !overview || !both)
        abort();
    for (int i = 0; i < LS_LENGTH(formats); i++)
        formats[i](out, record, overview);
    json_decref(ls_diff_reports(record, record));
    json_decref(ls_merge_reports(both, error));
    json_decref(both);
    json_decref(overview);
    fclose(out);
}

static void read_report(ls_buffer input, ls_arena *arena, ls_error *error) {
    (void)arena;
    json_t *record = json_loadb(input.data, input.size, 0, NULL);
    if (record && ls_check_report(record, error) && ls_summarize(record, error))
        render(record, error);
    json_decref(record);
}

static void read_expectations(ls_buffer input, ls_arena *arena, ls_error *error) {
    (void)arena;
    json_t *all = json_array(), *backend = json_pack("{ss ss}", "name", "torch", "version", "2.5");
    json_t *result =
        json_pack("{ss ss s{ss}}", "id", "a.lua::b", "status", "fail", "failure", "judge", "twin");
    if (ls_parse_expectations(input.data, input.size, all, error))
        ls_apply_expectations(all, backend, result);
    json_decref(all);
    json_decref(backend);
    json_decref(result);
}

typedef void reader(ls_buffer input, ls_arena *arena, ls_error *error);

static reader *chosen_reader(void) {
    static const struct {
        const char *name;
        reader *read;
    } readers[] = {{"safetensors", read_safetensors},
                   {"job", read_job},
                   {"trace", read_trace},
                   {"report", read_report},
                   {"expectations", read_expectations}};
    const char *name = getenv("LOCKSTEP_READER");
    for (int i = 0; name && i < LS_LENGTH(readers); i++)
        if (strcmp(name, readers[i].name) == 0)
            return readers[i].read;
    abort();
}

static void write_seed(void *backend_pointer, const ls_job *job) {
    ls_backend *backend = backend_pointer;
    ls_arena arena = {0};
    ls_error error;
    ls_buffer file;
    ls_job small = ls_plain_job(job);
    small.steps = 1;
    small.parallel.tp = 2;
    ls_trace *trace = backend->run(backend, &small, &error);
    FILE *out = fopen(getenv("LOCKSTEP_SEED"), "w");
    if (!trace || !out ||
        !(chosen_reader() != read_job ? ls_trace_encode(trace, &file, &arena, &error)
                                      : ls_job_encode(job, &file, &arena, &error)))
        abort();
    uint64_t header = 0;
    memcpy(&header, file.data, LENGTH_BYTES);
    const char *text = (const char *)file.data + LENGTH_BYTES;
    fwrite(text, 1, header, out);
    fputc('\0', out);
    fwrite(text + header, 1, file.size - LENGTH_BYTES - header, out);
    fclose(out);
    ls_trace_free(trace);
    ls_arena_free(&arena);
}

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
    (void)argc, (void)argv;
    if (!getenv("LOCKSTEP_SEED"))
        return 0;
    ls_error error;
    ls_backend *cpu = ls_open_backend(&(ls_backend_config){"cpu"}, &error);
    ls_case_file *file = ls_load_case_file("harness/tests/everything.lua", "seed", "cases", &error);
    if (!cpu || !file)
        abort();
    json_decref(
        ls_run_case(file, 0, &(ls_case_context){cpu, .on_job = write_seed, .context = cpu}));
    ls_close_case_file(file);
    cpu->close(cpu);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ls_arena arena = {0};
    ls_error error;
    chosen_reader()((ls_buffer){data, size}, &arena, &error);
    ls_arena_free(&arena);
    return 0;
}
