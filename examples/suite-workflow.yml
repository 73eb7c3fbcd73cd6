# The job `suite` runs the models in models/ every night and on pull requests, and fails only on those that passed the
# night before. The job `ship` is for one that is shipped: shipped/net.onnx, with fix.json and recipe.json of its fix.
# Copy it to .github/workflows/, and set the repository variable TRIAGE_SOURCE to what pip should install:
# a wheel's address, or git+URL@COMMIT. The variable IREE_VERSION chooses the release, and a manual run may name another.
name: models

on:
  schedule:
    - cron: "17 3 * * *"
  pull_request:
  workflow_dispatch:
    inputs:
      iree:
        description: The IREE release to try
        required: false

permissions:
  contents: read

jobs:
  suite:
    runs-on: ubuntu-latest
    env:
      IREE_VERSION: ${{ inputs.iree || vars.IREE_VERSION || 'latest' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install triage
        env:
          TRIAGE_SOURCE: ${{ vars.TRIAGE_SOURCE }}
        run: python -m pip install "$TRIAGE_SOURCE"
      - name: Cache the tools and the downloaded models
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/iree-triage
            ~/.cache/huggingface
          key: triage-tools-${{ env.IREE_VERSION }}-${{ hashFiles('models/**') }}
          restore-keys: triage-tools-
      - name: Restore the baseline
        uses: actions/cache/restore@v4
        with:
          path: baseline
          key: triage-baseline-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: triage-baseline-
      - name: Run the suite
        run: |
          if [ -d baseline ]; then
            triage run models/ --iree "$IREE_VERSION" --report --baseline baseline --fail-on new
          else
            triage run models/ --iree "$IREE_VERSION" --report || [ $? = 1 ]
          fi
      # A run with new failures stops above, so they stay new until they are mended or the cache is deleted.
      - name: Make this run the baseline
        if: github.event_name != 'pull_request' && !inputs.iree
        run: |
          rm -rf baseline
          mkdir baseline
          cd triage-out
          cp --parents -- */result.json ../baseline
      - uses: actions/cache/save@v4
        if: github.event_name != 'pull_request' && !inputs.iree
        with:
          path: baseline
          key: triage-baseline-${{ github.run_id }}-${{ github.run_attempt }}
      # These files are scrubbed. The rest of triage-out is not.
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: triage-report
          path: |
            triage-out/report.html
            triage-out/junit.xml
            triage-out/*/*-repro.zip

  ship:
    runs-on: ubuntu-latest
    env:
      IREE_VERSION: ${{ inputs.iree || vars.IREE_VERSION || 'latest' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install triage
        env:
          TRIAGE_SOURCE: ${{ vars.TRIAGE_SOURCE }}
        run: python -m pip install "$TRIAGE_SOURCE"
      - name: Build the module from its recipe, and fail if it has got worse
        run: triage fix shipped/net.onnx --like shipped --baseline shipped --fail-on new --no-reduce --out built
      - name: Judge the file that is uploaded
        run: triage run shipped/net.onnx --module built/net/fix/model.vmfb --out judged
      - uses: actions/upload-artifact@v4
        with:
          name: module
          path: built/net/fix
      - name: See what another IREE would need, or no longer need
        run: triage fix shipped/net.onnx --iree "$IREE_VERSION" --baseline shipped --fail-on new --no-reduce
