harness_sources += files('ballots.c', 'health.c', 'history.c', 'recall.c', 'runs.c', 'setup.c',
  'site.c', 'sources.c', 'tally.c', 'trends.c', 'vote.c')

foreach name, input : {
  'ls_site_markup': 'page/index.html',
  'ls_site_style': 'page/style.css',
  'ls_history_markup': 'page/history.html',
  'ls_history_script': 'page/history.js',
}
  harness_sources += custom_target(name, input: input, output: name + '.c', capture: true,
    command: [embed_text, name, '@INPUT@'])
endforeach
