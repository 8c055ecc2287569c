site_name: vaml
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            heading_level: 3
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - concepts.md
  - Guides:
      - training.md
      - pictures.md
      - operations.md
      - offline.md
      - dyna.md
      - returns.md
      - evaluating.md
      - extending.md
      - troubleshooting.md
  - Reference:
      - components.md
      - data.md
      - python.md
      - running.md
      - support.md
      - architecture.md
      - api.md
  - Results:
      - results.md
      - returns-results.md
      - speed.md
      - vaml-paper.md
