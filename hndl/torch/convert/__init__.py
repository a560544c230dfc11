"""Write a config for any module. One conversion passes through these files, in this order:

- `subject`: a copy of the module to run, and example inputs at two batch sizes.
- `observing`, `traced_sizes`: record three runs, with samples of every tensor and the origin of every size.
- `obstacles`: find the calls that no config can describe, whatever their operations are.
- `translator`, `rules/`, `views`, `constants`, `keeping`: turn operations into `steps`, the nodes of the config.
- `idioms`, `attention_idioms`, `sharing`: replace runs of steps by what a person would write.
- `inference`: leave out the sizes that follow from others.
- `blocks`, `parameters`, `naming`: find blocks and loops, and what varies between their calls.
- `writing`, `expressions`: the text.
- `checking`: build it, and compare it with the recorded runs. A call that differs is kept, and all is done again.
"""
