# The Challenge's official split: train on set A, test on set B.
extends: physionet2012_all
title: PhysioNet 2012, set A against set B
design: holdout
cases:
  split: {column: Set, train: a, test: b}
