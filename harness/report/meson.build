harness_sources += files('causes.c', 'caveats.c', 'diff.c', 'diff_parts.c', 'evidence.c',
  'failure.c', 'findings.c', 'html.c', 'json.c', 'junit.c', 'markdown.c', 'merge.c', 'overview.c',
  'read.c', 'record.c', 'request.c', 'same_failure.c', 'schema.c', 'template.c', 'text.c',
  'write.c')
harness_tests += {'name': 'report', 'sources': files('tests/test_report.c')}

foreach name, inputs : {
  'ls_report_schema': files('../../results/report.schema.json'),
  'ls_page_markup': files('page/index.html'),
  'ls_page_style': files('page/style.css'),
  'ls_page_library': files('page/dom.js', 'page/charts.js'),
  'ls_page_script': files('page/record.js', 'page/comparison.js',
    'page/case.js', 'page/list.js', 'page/timeline.js',
    'page/sections.js'),
}
  harness_sources += custom_target(name, input: inputs, output: name + '.c', capture: true,
    command: [embed_text, name, '@INPUT@'])
endforeach
