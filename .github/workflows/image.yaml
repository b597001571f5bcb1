# Builds the watcher's image. A tag is also pushed, if the variable IMAGE names a repository.
name: image
on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [Dockerfile, pyproject.toml]
permissions:
  contents: read
jobs:
  image:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: docker build --tag podfence . && docker run --rm --read-only podfence --version
      - if: github.ref_type == 'tag' && vars.IMAGE != ''
        env:
          IMAGE: ${{ vars.IMAGE }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          printenv REGISTRY_PASSWORD | docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin
          docker tag podfence "$IMAGE:${GITHUB_REF_NAME#v}"
          docker push "$IMAGE:${GITHUB_REF_NAME#v}"
