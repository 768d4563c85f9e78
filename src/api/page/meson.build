sources += files('page.c', 'rows.c')
sources += custom_target(
  input: ['page.html', 'page.css', 'draw.js', 'charts.js', 'table.js', 'page.js'],
  output: 'page_template.h',
  command: [find_program('python3'), files('embed.py'), '@INPUT0@', '@OUTPUT@'],
)
