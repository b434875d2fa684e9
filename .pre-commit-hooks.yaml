- id: headrace-validate
  name: Validate flows
  description: Checks flow files without running them. Set `files` to the folder that holds them.
  entry: headrace validate
  language: python
  files: (^|/)flows/.*\.ya?ml$
  exclude: \.test\.ya?ml$
  require_serial: true
