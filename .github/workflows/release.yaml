name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  release:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: scripts/test --unit
      - run: pip install build && python -m build
      - name: Check that the tag is the version
        run: test -f "dist/pulumi_podfence-${GITHUB_REF_NAME#v}.tar.gz"
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes dist/* stacks/schema.json
        env:
          GH_TOKEN: ${{ github.token }}
