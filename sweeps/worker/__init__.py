"""Runs trials, each in a process of its own and in a private copy of the project.

    Ray actor                launcher          template             trial
    `Supervisor`, `Runner` ──> has only ──fork──> has imported ──fork──> calls the function,
    owns the copy; sends       our modules      the user's module    then exits as a script does
    orders, collects files

Where a fork would not be like a new process (`forking`), the template runs one trial itself and
a new one is started for the next. With `reuse`, one process runs trial after trial.

A trial's steps, checkpoints and outcome are appended to a file of events (`scratch`), which the
supervisor passes on to the driver. Nothing here knows of Ray or of the results folder.

In the actor:  `supervisor`, `runner`, `process`, `workspace`, `addresses`, `activity`.
In the others: `launcher`, `template`, `forking`, `serving`, `calling`, `terminating`, `exiting`.
Around the user's code, also in the Python processes that a trial starts: `sandbox`, `import_hook`,
`generators`, `children`, `steps`, `position`, `ranks`, `checkpoints`, `scripts`.
For a command: `commands`, `printed_metrics`, `log_files`. For an Optuna objective: `optuna_trial`,
`optuna_study`.
"""
