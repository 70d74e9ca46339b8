site_name: Truthbed
site_description: A simulation testbed for health care
strict: true
use_directory_urls: false
exclude_docs: "/*.py\n/figures/*.py\n__pycache__/"
hooks: [docs/site_hooks.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false # the site loads nothing from the network
  navigation_depth: 2
extra_css: [site.css]
markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3, slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } }
nav:
  - Truthbed: index.md
  - Tutorials:
      - How many beds?: tutorial-planner.md
      - Does my method find the truth?: tutorial-methodologist.md
      - Test your code on random patients: tutorial-engineer.md
  - Guides:
      - Use the app: app.md
      - Read your files: files.md
      - Build a hospital's twin: hospital.md
      - Describe wards and what-ifs: capacity.md
      - Find the beds: bed-plans.md
      - Plan electives and escalation: electives.md
      - Fit lengths of stay: stays.md
      - Fit and simulate claims: claims.md
      - Fit markers and survival: joint.md
      - Predict deaths: mortality.md
      - Try a targeted programme: programmes.md
      - Run a simulation study: studies.md
      - Draw data for property tests: strategies.md
      - Export to MEDS and OMOP: export.md
      - Steer a simulator: simpy.md
      - Pass results on: privacy.md
  - Methods:
      - The twin and its back-test: methods/hospital.md
      - Queues and beds: methods/capacity.md
      - Lengths of stay: methods/stays.md
      - Hidden states behind claims: methods/claims.md
      - Joint models: methods/joint.md
      - Prediction of death: methods/mortality.md
      - Simulation studies: methods/studies.md
      - The screen for slips: methods/screen.md
  - Reference:
      - The command line: command-line.md
      - Scenario and model files: scenarios.md
      - Every key: reference.md
      - Python: python.md
      - Every Python name: api.md
      - Validation: validation.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
