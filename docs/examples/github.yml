# Save as .github/workflows/lockstep.yml in a repository that holds lockstep's source at its root.
# Under Settings > Pages, choose "GitHub Actions" as the source.
# These actions run on Node 24, which needs version 2.327.1 or later of a self-hosted runner.
name: lockstep

# Not on pull_request: that would run strangers' code on your GPU machines.
on:
  push:
    branches: [main]
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  run:
    runs-on: [self-hosted, linux]  # add the label of your GPU machines
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v6
      - name: Run one shard
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: tools/run --backend cuda --strict --shard "$SHARD" --out shard
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: shard
          overwrite: true

  report:
    needs: run
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    outputs:
      page: ${{ steps.page.outcome }}
    steps:
      - uses: actions/checkout@v6
      - name: Build
        run: tools/packages.sh build && meson setup build && ninja -C build program
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
      - name: Merge, and fail if a case failed or a shard is missing
        run: |
          shopt -s globstar
          build/lockstep merge shards/**/report.json --out public
      - name: Show the summary
        if: ${{ !cancelled() }}
        run: cat public/summary.md >> "$GITHUB_STEP_SUMMARY"
      - id: page
        if: ${{ !cancelled() && hashFiles('public/index.html') != '' }}
        uses: actions/upload-pages-artifact@v5
        with:
          path: public

  # A failing run is published too: that is when the page is needed.
  publish:
    needs: report
    if: ${{ !cancelled() && needs.report.outputs.page == 'success' && github.ref == 'refs/heads/main' }}
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    concurrency: pages
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
