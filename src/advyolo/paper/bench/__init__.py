"""The benchmark: how fast an attack step is, and how much `auto` achieves in its rivals' time.

`step_times` times our step against the loops in `references`, and `race` sets `auto` against other attacks. This
package may use the engine and everything below it. It returns records, and writes no report.
"""
