# Copy to .github/workflows/. docs/ci.md of onnxfuzz explains the set-up.
#
# Anyone may be able to read the logs, summaries and artifacts, and a fork's pull request can restore the caches.
# So the first two get no reproducer, and the others are encrypted.
name: onnxfuzz

on:
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  OPS: MaxpoolWithMask,MaxPool,AveragePool,LpPool,OneHot,Conv,Gather,Softmax,Slice,MatMul
  # The release that you use today. A pull request fails only for what that release does right.
  AGAINST: 1.32.0
  GATE_CASES: 10000
  REVIEW_TIME: 3m
  NIGHTLY_TIME: 30m
  ORT_DISABLE_TELEMETRY: 1

jobs:
  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 2 # the pull request's merge, and its base
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -r requirements-fuzz.txt
      - name: Replay the regression corpus
        if: hashFiles('corpus/**') != ''
        run: onnxfuzz replay corpus --against "$AGAINST" --quiet
      - name: Fuzz
        run: >-
          onnxfuzz run --ops "$OPS" --against "$AGAINST" --no-guidance --cases "$GATE_CASES" --seed 1
          --quiet --markdown "$GITHUB_STEP_SUMMARY"
      # Only in a fork of ONNX Runtime. There, Install must build the pull request and install that wheel.
      - name: Review the change
        if: hashFiles('onnxruntime/core/session/inference_session.cc') != ''
        run: >-
          git diff HEAD^ | onnxfuzz run --diff - --against "$AGAINST" --time "$REVIEW_TIME" --out review-out
          --quiet --markdown "$GITHUB_STEP_SUMMARY"

  nightly:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 90
    concurrency: onnxfuzz-nightly
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -r requirements-fuzz.txt
      - uses: actions/cache/restore@v5
        with:
          path: campaign.tar.gpg
          key: onnxfuzz-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: onnxfuzz-
      - name: Decrypt the last campaign
        id: decrypt
        env:
          KEY: ${{ secrets.ONNXFUZZ_KEY }}
        run: |
          if [ "${#KEY}" -lt 32 ]; then
            echo "::error::Set the secret ONNXFUZZ_KEY to at least 32 random characters."
            exit 1
          fi
          if [ -f campaign.tar.gpg ]; then
            if ! gpg --batch --quiet --passphrase-fd 3 --output campaign.tar --decrypt campaign.tar.gpg 3<<<"$KEY"; then
              echo "::error::ONNXFUZZ_KEY does not open the cached campaign. Restore the key, or delete the caches."
              exit 1
            fi
            tar -xf campaign.tar
          fi
      - name: Fuzz
        run: >-
          onnxfuzz run --ops "$OPS" --against "$AGAINST" --time "$NIGHTLY_TIME"
          --quiet --markdown "$GITHUB_STEP_SUMMARY"
      - name: Minimize
        if: ${{ !cancelled() && steps.decrypt.outcome == 'success' }}
        run: onnxfuzz corpus minimize
      - name: Encrypt the campaign
        id: encrypt
        if: ${{ !cancelled() && steps.decrypt.outcome == 'success' }}
        env:
          KEY: ${{ secrets.ONNXFUZZ_KEY }}
        run: >-
          tar -c onnxfuzz-out |
          gpg --batch --yes --quiet --passphrase-fd 3 --output campaign.tar.gpg --symmetric 3<<<"$KEY"
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && steps.encrypt.outcome == 'success' }}
        with:
          path: campaign.tar.gpg
          key: onnxfuzz-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() && steps.encrypt.outcome == 'success' }}
        with:
          name: onnxfuzz-campaign
          path: campaign.tar.gpg
          retention-days: 14
