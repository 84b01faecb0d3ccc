site_name: nbmapreduce
theme:
  name: mkdocs
  highlightjs: false  # it would load from another host
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start: index.md
  - Use:
      - guide.md
      - notebook.md
      - files.md
      - storage.md
      - keeping.md
      - calls.md
      - streaming.md
      - closures.md
      - coming-from.md
  - API: api.md
  - Speed:
      - performance.md
      - compiler.md
      - scaling.md
      - hub.md
  - Inside:
      - tour.md
      - architecture.md
      - scheduling.md
      - reliability.md
      - security.md
