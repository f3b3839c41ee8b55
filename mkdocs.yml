# `mkdocs build` writes the manual to build/manual. It loads nothing from another host.
site_name: Locum
site_description: Take a medical image classifier from hospital to hospital without moving the images
site_dir: build/manual
strict: true
use_directory_urls: false # so that the pages also open from a disk, though without the search
hooks: [docs/navigation.py, docs/reference.py]
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false # It would be loaded from another host.
  navigation_depth: 2
extra_css: [manual.css]

validation:
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn

# A page that is not listed here comes last, under "More".
nav:
  - Home: index.md
  - Start here: [quickstart.md, install.md, alternatives.md]
  - For the coordinator: [training.md, simulation.md, coordinator.md, pool.md]
  - For the hospital engineer: [hospital.md, validation.md, rejection.md, pacs.md]
  - For the clinician: [console.md, workstation.md]
  - For the data-protection officer: [data-protection.md, security.md]
  - For the researcher: [python.md, method.md, benchmarks.md, speed.md]
  - Your data: [data.md, findings.md, volumes.md]
  - Reference: [commands.md, configuration.md, formats.md, glossary.md]
  - For contributors: [contributing.md]
