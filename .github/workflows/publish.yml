# Keeps the registry in step with the catalogue, and with Debian's security updates.
name: publish

on:
  push:
    branches: [main]
  schedule:
    - cron: "41 3 * * 2"
  workflow_dispatch:
    inputs:
      force:
        description: Build every stack, changed or not.
        type: boolean

permissions:
  contents: read

env:
  STACKBUILD_PUBLIC: ${{ vars.STACKBUILD_PUBLIC }}
  STACKBUILD_REGISTRY: ${{ vars.STACKBUILD_REGISTRY }}
  STACKBUILD_REGISTRY_USER: ${{ vars.STACKBUILD_REGISTRY_USER || github.actor }}

jobs:
  catalogue:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    outputs:
      recipes: ${{ steps.matrix.outputs.recipes }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - id: matrix
        run: python -m publishing matrix
        env:
          HAS_IMAGE_KEY: ${{ secrets.STACKBUILD_IMAGE_KEY != '' }}

  stack:
    needs: catalogue
    if: needs.catalogue.outputs.recipes != '[]'
    strategy:
      fail-fast: false
      matrix:
        recipe: ${{ fromJSON(needs.catalogue.outputs.recipes) }}
    uses: ./.github/workflows/stack.yml
    with:
      recipe: ${{ matrix.recipe }}
      force: ${{ inputs.force == true }}
    secrets:
      STACKBUILD_IMAGE_KEY: ${{ secrets.STACKBUILD_IMAGE_KEY }}
      STACKBUILD_REGISTRY_PASSWORD: ${{ secrets.STACKBUILD_REGISTRY_PASSWORD }}
    permissions:
      contents: read
      packages: write
      id-token: write
      attestations: write

  page:
    needs: stack
    if: "!cancelled() && needs.stack.result != 'skipped'"
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
      packages: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: python -m publishing page
        env:
          JOB_TOKEN: ${{ github.token }}
          STACKBUILD_REGISTRY_PASSWORD: ${{ secrets.STACKBUILD_REGISTRY_PASSWORD }}
      - uses: actions/upload-artifact@v7
        with:
          name: catalogue
          path: ${{ runner.temp }}/page
          overwrite: true
