"""The manuscript package: the report's results as a draft paper, in Word and LaTeX."""
