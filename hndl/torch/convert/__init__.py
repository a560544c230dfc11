"""Write a config for any module. `conversion` leads through these files, in this order:

- `subject`: copies of the module to run, and example inputs at two batch sizes.
- `runs`, `observing`, `traced_sizes`, `draws`: record three runs, with samples of every tensor and the origin of every
  size.
- `obstacles`, `keeping`: find the calls that no config can describe, and the smallest modules to keep for them.
- `translation`, `translator`, `rules/`, `views`, `held_tensors`, `emitter`: turn operations into `steps`, the nodes of
  the config.
- `idioms`, `attention_idioms`, `sharing`, `ordering`: replace runs of steps by what a person would write.
- `inference`: leave out the sizes that follow from others.
- `call_tree`, `blocks`, `loops`, `parameters`, `naming`: find blocks and loops, and what varies between their calls.
- `writing`, `calls`, `expressions`: the text of that `program`. `drafts` puts the steps up to here together.
- `checking`: build it, and compare it with the recorded runs. A call that differs is kept, and all is done again.
- `free_axes`: try it at other sizes of the axes that have names.
- `remarks`: the comments that say what the text leaves out.
"""
