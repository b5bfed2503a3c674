"""Runs the checks of any of the fault runs. A check yields a sentence for each anomaly."""


def name_of(check):
    return check.__name__.removeprefix("check_")


def anomalies(checks, evidence):
    """The anomalies of each check that found any. Several clients may have seen the same one."""
    found = {name_of(check): list(dict.fromkeys(check(evidence))) for check in checks}
    return {name: lines for name, lines in found.items() if lines}
