site_name: psloc
site_description: Find where positronium annihilated inside a segmented scintillator detector
use_directory_urls: false
strict: true
hooks: [tools/manual.py]

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_overloads: false
            heading_level: 3
            separate_signature: true
            show_signature_annotations: true

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

nav:
  - index.md
  - Tutorials: [paper.md, designing.md, real-runs.md, runs.md, positronium.md, lifetimes.md, pet.md, scaling.md]
  - Reference: [detector.md, arrays.md, materials.md, sources.md, readout.md, physics.md, locating.md, formats.md, importing.md, pictures.md, commands.md, api.md]
  - Figures and limits: [performance.md, geometry.md, limits.md]
  - architecture.md
