"""The result of `timecourse`."""

from whatwhere.results.result import Result, Table


class TimeCourseResult(Result):
    """Models against areas, in one window of time after another."""

    kind = "timecourse"
    report = "whatwhere.comparison.timecourse.report"

    timecourse = Table()
    """For each model, area and window: the held-out score, its interval, and p corrected over the
    windows. `time` is the window's middle, between `start` and `stop`, in seconds after onset."""
    summary = Table()
    """For each model and area: the window with the highest score, and how many are above chance."""
    subjects = Table()
    """Each subject's score in each window."""
