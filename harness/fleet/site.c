/* The files of a vote and of a history. Both pages show their findings without a script; a
 * history's script adds the grid and the plots. */
#include "harness/fleet/fleet.h"
#include "harness/report/template.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

extern const char ls_site_markup[], ls_site_style[], ls_history_markup[], ls_history_script[];

static bool fill(FILE *out, const char *slot, const json_t *document, const json_t *overview) {
    json_t *runs = json_object_get(document, "runs");
    if (strcmp(slot, "history") == 0)
        return !runs || ls_fill_template(out, ls_history_markup, fill, document, overview);
    if (strcmp(slot, "runs") == 0) {
        json_auto_t *data =
            json_pack("{sO sO}", "cases", json_object_get(document, "cases"), "runs", runs);
        return data && ls_print_embedded_json(out, data);
    }
    if (strcmp(slot, "style") == 0)
        fprintf(out, "%s%s", ls_page_style, ls_site_style);
    else if (strcmp(slot, "script") == 0)
        fprintf(out, "%s%s", ls_page_library, ls_history_script);
    else if (strcmp(slot, "command") == 0)
        fputs(runs ? "history" : "vote", out);
    else if (strcmp(slot, "findings") == 0)
        ls_print_findings_markup(out, document);
    else
        ls_print_markup(out, ls_text_at(document, slot));
    return true;
}

static bool format_page(FILE *out, const json_t *document, const json_t *overview) {
    return ls_fill_template(out, ls_site_markup, fill, document, overview);
}

static bool write_site(const json_t *document, const char *folder, const char *name,
                       ls_error *error) {
    const ls_output outputs[] = {{name, ls_format_json},
                                 {"summary.md", ls_format_findings_markdown},
                                 {"index.html", format_page}};
    return ls_write_files(outputs, LS_LENGTH(outputs), folder, document, NULL, error);
}

bool ls_write_vote(const json_t *document, const char *folder, ls_error *error) {
    return write_site(document, folder, LS_VOTE_FILE, error);
}

static bool holds_all_runs(const json_t *document, const json_t *old) {
    json_auto_t *kept = json_object();
    LS_EACH_AT(run, document, "runs") {
        LS_EACH_AT(fingerprint, run, "fingerprints")
            kept = ls_json_with(kept, json_string_value(fingerprint), json_true());
    }
    bool all = json_is_array(json_object_get(old, "runs"));
    LS_EACH_AT(run, old, "runs") {
        LS_EACH_AT(fingerprint, run, "fingerprints")
            all = all && json_object_get(kept, json_string_value(fingerprint));
    }
    return all;
}

/* The reports of a site's runs may be long gone, so a history that would lose some is kept. */
bool ls_write_history(const json_t *document, const char *folder, int *kept, ls_error *error) {
    ls_auto_arena arena = {0};
    const char *path = ls_arena_format(&arena, "%s/" LS_HISTORY_FILE, folder), *aside = NULL;
    if (!path)
        return ls_out_of_memory(error);
    json_auto_t *old = ls_read_json(path, &(ls_error){0});
    *kept = 0;
    if (access(path, F_OK) == 0 && !holds_all_runs(document, old)) {
        do
            aside = ls_arena_format(&arena, "%s/" LS_KEPT_HISTORY, folder, ++*kept);
        while (aside && access(aside, F_OK) == 0);
        if (!aside || rename(path, aside) != 0)
            return ls_fail(error, LS_FAILED, "cannot set %s aside: %s", path, strerror(errno));
    }
    return write_site(document, folder, LS_HISTORY_FILE, error);
}
