# The hooks use the pinned tools in .venv, so that they agree with CI.
repos:
  - repo: local
    hooks:
      - id: format
        name: ruff, with fixes
        entry: make format
        language: system
        types: [python]
        pass_filenames: false
      - id: lint
        name: ruff, mypy and codespell
        entry: make lint
        language: system
        pass_filenames: false
