# `make docs`. pages.py adds the repository's pages under their own paths, and the API reference.
site_name: fusedloss
docs_dir: assets
site_dir: ../../build/site
use_directory_urls: false
hooks: [pages.py]
extra_css: [site.css]

theme:
  name: material
  font: false # so that the site needs no network
  features: [content.code.copy, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pycon
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../../src]
          options:
            docstring_style: null
            filters: ["!^_", "^__call__$"]
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

not_in_nav: /benchmarks/
nav:
  - Home: README.md
  - docs/install.md
  - Recipes:
      - docs/recipes/language_model.md
      - docs/recipes/two_models.md
      - docs/recipes/booster.md
      - docs/recipes/pytorch.md
      - docs/recipes/own_loss.md
      - docs/recipes/large_data.md
  - Manual:
      - docs/losses.md
      - docs/input.md
      - docs/evaluation.md
      - docs/cli.md
      - docs/linear.md
      - docs/linear_cross_entropy.md
      - docs/pytorch.md
      - docs/boosters.md
      - docs/sklearn.md
      - docs/migrating.md
      - docs/performance.md
      - docs/accuracy.md
  - API reference:
      - api/losses.md
      - api/functions.md
      - api/evaluation.md
      - api/linear.md
      - api/probability.md
      - api/torch.md
      - api/lightgbm.md
      - api/xgboost.md
      - api/sklearn.md
  - Project:
      - CHANGELOG.md
      - docs/architecture.md
