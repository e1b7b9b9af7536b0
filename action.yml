# The manual is docs/action.md, and the steps' code is in cli/ulpwatch_cli/action/.
# Inputs reach the steps as variables, and never as a part of a command.
name: ulpwatch
description: Compares a pull request's kernels with its merge base, for wrong, less accurate or slower results

inputs:
  advisory:
    description: If true, it reports as usual and never fails the job
    default: "false"
  args:
    description: More arguments for `ulpwatch check`
    default: ""
  python:
    description: The interpreter that has torch, pytest and your package's dependencies
    default: python
  working-directory:
    description: The folder that has the config
    default: .

outputs:
  verdict:
    description: pass, accepted, fail or error
    value: ${{ steps.check.outputs.verdict || 'error' }}
  report:
    description: The path of the report as JSON
    value: ${{ steps.check.outputs.report }}

runs:
  using: composite
  steps:
    - name: Find the commit to compare with
      id: prepare
      shell: bash
      env:
        INPUT_ADVISORY: ${{ inputs.advisory }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
      run: exec "$INPUT_PYTHON" "$GITHUB_ACTION_PATH/scripts/action.py" prepare

    - name: Restore the baseline
      if: steps.prepare.outputs.base != ''
      uses: actions/cache/restore@v5
      continue-on-error: true
      with:
        path: ${{ steps.prepare.outputs.cache }}
        key: ${{ steps.prepare.outputs.key }}
        restore-keys: ${{ steps.prepare.outputs.prefix }}

    - name: Compare
      id: check
      if: steps.prepare.outputs.base != ''
      shell: bash
      env:
        INPUT_ADVISORY: ${{ inputs.advisory }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_BASE: ${{ steps.prepare.outputs.base }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
      run: exec "$INPUT_PYTHON" "$GITHUB_ACTION_PATH/scripts/action.py" check

    - name: Keep the page
      id: page
      if: ${{ !cancelled() && steps.check.outputs.page != '' }}
      uses: actions/upload-artifact@v7
      continue-on-error: true
      with:
        path: ${{ steps.check.outputs.page }}
        archive: false

    - name: Link to the page
      if: ${{ !cancelled() && steps.page.outputs.artifact-url != '' }}
      shell: bash
      env:
        ADDRESS: ${{ steps.page.outputs.artifact-url }}
      run: printf '\n[Figures, maps and histograms](%s)\n' "$ADDRESS" >>"$GITHUB_STEP_SUMMARY"

    - name: Save the baseline
      if: ${{ !cancelled() && steps.check.outputs.key != '' }}
      uses: actions/cache/save@v5
      continue-on-error: true
      with:
        path: ${{ steps.prepare.outputs.cache }}
        key: ${{ steps.check.outputs.key }}
