site_name: loomc
site_description: A GPU compute compiler in Python
site_dir: build/site
# The pages then also work when they are opened as files.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.tabs, navigation.footer]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

hooks: [docs/api_pages.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { warnings: false }
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_attribute_values: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            line_length: 100

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Guides:
      - Getting started:
          - guides/tutorial.md
          - guides/from-cuda.md
          - guides/from-wgpu.md
          - guides/textures.md
      - Kernels:
          - guides/python.md
          - guides/python-kernels.md
          - guides/checks.md
          - guides/debugging.md
          - guides/flow.md
          - guides/run.md
          - guides/cuda.md
          - guides/sass.md
          - guides/tiles.md
          - guides/gradients.md
          - guides/pytorch.md
          - guides/tuning.md
          - guides/specialization.md
          - guides/autotuning.md
          - guides/lattice-kernels.md
      - Libraries:
          - guides/arrays.md
          - guides/ops.md
          - guides/precision.md
          - guides/lattice.md
          - guides/octozip.md
          - guides/checkpoints.md
          - guides/weights.md
          - guides/llm.md
      - Runtime:
          - guides/runtime.md
          - guides/sessions.md
          - guides/cosim.md
          - guides/recipes.md
      - guides/extending.md
  - Reference:
      - Python API:
          - reference/api/loomc.md
          - reference/api/runtime.md
          - reference/api/cosim.md
          - reference/api/plugin.md
          - reference/api/array_api.md
          - reference/api/ops.md
          - reference/api/precision.md
          - reference/api/lattice.md
          - reference/api/octozip.md
          - reference/api/llm.md
      - Languages:
          - reference/python-language.md
          - reference/wgsl.md
          - reference/flow-language.md
          - reference/emitters.md
          - reference/spirv.md
          - reference/flow-builtins.md
          - reference/run-looms.md
          - reference/results.md
          - reference/narrow-types.md
      - Interfaces:
          - reference/cli.md
          - reference/check.md
          - reference/arguments.md
          - reference/binaries.md
          - reference/session-backends.md
          - reference/cosim-ports.md
          - reference/octozip-format.md
      - Hardware and limits:
          - reference/targets.md
          - reference/vendors.md
          - reference/drivers.md
          - reference/limits.md
          - reference/benchmarks.md
  - Internals:
      - internals/architecture.md
      - internals/dialects.md
      - internals/passes.md
      - internals/devices.md
