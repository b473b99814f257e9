"""What a step that compares settings has found."""

from harness.benchmarks import figures


def states(result):
    return {row["setting"]: row["state"] for row in figures(result, "vary_settings")}


def setting(result, name):
    return next(row for row in figures(result, "vary_settings") if row["setting"] == name)


def outcome_of(result):
    (row,) = figures(result, "vary_outcome")
    return row["outcome"]


def conf_lines(result):
    return [row["line"] for row in figures(result, "vary_conf")]
