site_name: guidecap
site_description: Image captioning with guided decoders, in PyTorch Lightning
strict: true
use_directory_urls: false  # So the built pages also open without a server.
exclude_docs: /tools/
hooks: [docs/tools/hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md]
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The site loads nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # As GitHub does

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            inherited_members: false
            merge_init_into_class: true
            separate_signature: true
            show_overloads: false
            docstring_section_style: list

nav:
  - Home: index.md
  - tutorial.md
  - concepts.md
  - How to:
      - how-to/install.md
      - how-to/prepare-data.md
      - how-to/train.md
      - how-to/fine-tune.md
      - how-to/language-model.md
      - how-to/train-from-pixels.md
      - how-to/evaluate.md
      - how-to/compare.md
      - how-to/other-models.md
      - how-to/report.md
      - how-to/diagnose.md
      - how-to/export.md
      - how-to/use-python.md
      - how-to/studies.md
      - how-to/cluster.md
      - how-to/wandb.md
      - how-to/reproducing.md
      - how-to/adding-a-method.md
      - how-to/from-imagecaptioning-pytorch.md
  - Methods:
      - methods/ltg.md
      - methods/hsg.md
      - methods/guides.md
      - methods/decoders.md
  - Measurements:
      - results.md
      - speed.md
  - Reference:
      - reference/commands.md
      - reference/presets.md
      - reference/config.md
      - reference/python.md
      - reference/datasets.md
      - reference/runs.md
      - reference/logs.md
      - reference/models.md
      - reference/metrics.md
      - reference/statistics.md
      - reference/diagnosis.md
      - reference/study-files.md
      - reference/slurm.md
      - reference/extending.md
      - reference/architecture.md
  - The project:
      - changelog.md
      - contributing.md
      - Citation: citation.md
      - Licence: licence.md
