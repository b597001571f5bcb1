name: podfence-drift-refresh
description: The watcher that keeps every podfence stack of one cluster right
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: venv
config:
  # podfence refuses objects that are not its own before any write. This lets `up` take back one of its own
  # that the watcher restored, which the provider would otherwise refuse from version 4.29.
  kubernetes:upsertExistingObjects:
    value: true
