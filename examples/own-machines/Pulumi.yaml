name: own-machines
description: A cluster on machines that another Pulumi provider makes
runtime:
  name: python
  options:
    virtualenv: .venv
