"""Views: functions that convert a verdict, a run or a comparison to output-independent blocks."""
