site_name: hxzoo
site_description: Small image models that explain themselves
strict: true
use_directory_urls: false
hooks: [scripts/site_hooks.py]
theme:
  name: readthedocs
  highlightjs: false
extra_css: [site.css]
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight: { noclasses: true }
  - toc
validation:
  anchors: warn
not_in_nav: |
  /presets/
  /results/
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warnings: false } # one entry may describe several arguments
            filters: ["!^_", "!^(on_|compute_|update_|step_)", "!_config$", "!_own_variables$", "!^(build|call|prepared?|axes|transform|train_step)$"]
            docstring_section_style: list
            extensions: [griffe_inherited_docstrings, scripts/reference.py]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
nav:
  - Home: index.md
  - Learn:
      - tutorial.md
      - reading.md
      - glossary.md
  - How to:
      - study.md
      - shortcut.md
      - audit.md
      - migrating.md
      - extending.md
  - Guides:
      - presets.md
      - data.md
      - fine-tuning.md
      - explanations.md
      - reports.md
      - trees.md
      - layers.md
      - bcos-zoo.md
      - convert.md
      - geometry.md
      - binary.md
      - hub.md
      - export.md
      - scale.md
  - Results:
      - results.md
      - evidence.md
      - tree-results.md
      - performance.md
      - papers.md
  - Reference:
      - api.md
      - compatibility.md
      - architecture.md
      - contributing.md
      - credits.md
      - CHANGELOG.md
