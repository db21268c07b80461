site_name: thetahat
site_description: Parameter estimation for Python and the command line
use_directory_urls: false # So that the pages also open from a folder.
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs # It comes with MkDocs, and holds its own fonts and scripts.
  highlightjs: false # That one would come from another host.
  navigation_depth: 2
extra_css: [site.css]
hooks: [docs/site_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options:
              warnings: false
            docstring_section_style: list
            filters: ["!^_", "!^page$", "!^solutions?$"]
            heading_level: 3
            inherited_members: true
            line_length: 100
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Start:
      - tutorial.md
      - gallery.md
      - tasks.md
      - coming-from.md
  - Models:
      - model-language.md
      - distributions.md
      - lifetimes.md
      - regression.md
      - latent.md
      - labels.md
      - dynamics.md
      - own-models.md
  - Fitting:
      - data.md
      - methods.md
      - samplers.md
      - batches.md
      - gpu.md
  - Results:
      - diagnostics.md
      - intervals.md
      - plots.md
      - saved-results.md
  - Reference:
      - api.md
      - reference.md
      - command-line.md
      - families.md
      - platforms.md
      - performance.md
      - architecture.md
