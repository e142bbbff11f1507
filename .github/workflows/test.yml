# This workflow has not run yet. The hosted machines have no GPU, so only Linux tests DirectML, through Wine.
name: test
on: [push, pull_request, workflow_dispatch]
permissions:
  contents: read
jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, ubuntu-latest, macos-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python run.py doctor
      - if: runner.os == 'Linux'
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          sudo apt-get update && sudo apt-get install -y bubblewrap
          python run.py setup wine --yes
          python run.py setup windowsml --yes
          python run.py setup webgpu --yes
      - if: matrix.python == '3.11'
        run: python run.py check
      - run: python run.py test
