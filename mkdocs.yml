site_name: fastprox
site_description: Fast, exact sampling of log-concave distributions, with mixing times.
strict: true
theme: readthedocs

nav:
  - index.md
  - installing.md
  - glossary.md
  - Guide:
      - targets.md
      - potentials.md
      - regression.md
      - reporting.md
      - constraints.md
      - sampling.md
      - not-log-concave.md
      - other-libraries.md
      - evolve.md
      - samplers.md
      - mixing.md
      - cutoff.md
      - long-runs.md
      - extending.md
  - Mathematics:
      - mathematics/samplers.md
      - mathematics/tuning.md
      - mathematics/tall.md
      - mathematics/regression.md
      - mathematics/constraints.md
      - mathematics/mixing.md
  - Reference:
      - performance.md
      - limits.md
      - format.md
      - api.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.arithmatex:
      generic: true

extra_javascript:
  - https://cdnjs.cloudflare.com/ajax/libs/mathjax/3.2.2/es5/tex-chtml.min.js

plugins:
  - search
