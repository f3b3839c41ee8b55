name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    # The tests need Debian's Chromium. Ubuntu's is a snap.
    container:
      image: python:3.11-bookworm
      options: --init --shm-size 4g
    timeout-minutes: 60
    env:
      PIP_NO_CACHE_DIR: "1" # PyTorch's 3 GB would be on the disk twice.
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: bash .ci/run
