# Runs the suite on each commit, and publishes the history of all runs on GitHub Pages.
# Save as .github/workflows/history.yml in a repository that holds lockstep's source at its root.
# Under Settings > Pages, choose "GitHub Actions" as the source.
# The branch lockstep-history keeps history.json, which is all that the next run needs.
name: history

# Not on pull_request: that would run strangers' code on your GPU machines.
on:
  push:
    branches: [main]
  schedule:
    - cron: "17 2 * * *"

permissions:
  contents: read

concurrency: history

jobs:
  run:
    runs-on: [self-hosted, linux]  # add the label of your GPU machines
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - run: tools/run --backend cuda --strict --label "$GITHUB_EVENT_NAME $GITHUB_RUN_NUMBER" --out report
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report
          overwrite: true

  # A failing run is added too: that is when the history is needed.
  publish:
    needs: run
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v6
      - name: Build
        run: tools/packages.sh build && meson setup build && ninja -C build program
      - uses: actions/download-artifact@v8
        with:
          name: report
          path: report
      # If the branch exists and could not be fetched, the push is refused, so no run is lost.
      - name: Add the run to the history
        run: |
          mkdir site
          parent=()
          if git fetch --depth 1 origin lockstep-history; then
            git show FETCH_HEAD:history.json > site/history.json
            parent=(-p FETCH_HEAD)
          fi
          build/lockstep history site report --out site
          cat site/summary.md >> "$GITHUB_STEP_SUMMARY"
          blob=$(git hash-object -w site/history.json)
          tree=$(printf '100644 blob %s\thistory.json\n' "$blob" | git mktree)
          commit=$(git -c user.name=lockstep -c user.email= commit-tree "${parent[@]}" -m "Add $GITHUB_SHA" "$tree")
          git push origin "$commit:refs/heads/lockstep-history"
          mkdir site/latest
          cp report/index.html site/latest
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site
      - id: deploy
        uses: actions/deploy-pages@v5
