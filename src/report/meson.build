sources += files('contents.c', 'metadata.c', 'page.c', 'report.c', 'rows.c', 'summary.c', 'training_page.c')
sources += custom_target(
  input: [
    'page/page.html',
    'page/page.css',
    'page/draw.js',
    'page/charts.js',
    'page/table.js',
    'page/page.js',
  ],
  output: 'page_template.h',
  command: [find_program('python3'), files('page/embed.py'), '@INPUT0@', '@OUTPUT@'],
)
